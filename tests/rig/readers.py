from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import wait_until

FILTER_RESUME_TIMEOUT_S = 150  # on a busy machine, a camera may go unfiltered for a minute


def record_stream(url, frame_count=15):
    with Recorder(url) as recorder:
        wait_until(lambda: len(recorder.get_video_packets()) >= frame_count, "frames")
    return recorder
