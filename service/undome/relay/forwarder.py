"""Forwards one of undome's streams to the user's server.

It is a separate process and an ordinary RTSP reader, because PyAV stalls a whole process while a server hangs.
"""

import threading
import time
from contextlib import suppress

from undome.media.timing import Timeline
from undome.parent import Parent
from undome.relay.camera import CameraConnection, timestamp_packet
from undome.relay.camera_errors import CameraError
from undome.relay.publisher import IDLE_TIMEOUT_S, Publisher
from undome.relay.spec import ForwarderReport, ForwarderSpec
from undome.relay.tracks import TrackLayout

RETRY_S = 0.25  # well within `publisher.READER_RECONNECT_S`, so that a size change loses no key frame
REPORT_INTERVAL_S = 1.0


def _forward_stream(spec: ForwarderSpec, publisher: Publisher) -> None:
    timeline = Timeline(time.monotonic())
    while True:
        with suppress(CameraError), CameraConnection(spec.name, spec.source, "tcp", IDLE_TIMEOUT_S) as connection:
            # Any parameter may have changed, so use a variant that equals no other.
            layout = TrackLayout(connection.video_track, connection.audio_track, variant=object())
            timeline.reset_offset()
            for packet, is_audio in connection.read_packets():
                publisher.send_packet(layout, timestamp_packet(packet, is_audio, timeline))
        publisher.disconnect()
        time.sleep(RETRY_S)


def run_forwarder(spec: ForwarderSpec, parent: Parent) -> None:
    publisher = Publisher(spec.name, spec.target)
    threading.Thread(target=_forward_stream, args=(spec, publisher), daemon=True).start()
    while True:
        parent.send_report(ForwarderReport(publisher.problem))
        time.sleep(REPORT_INTERVAL_S)
