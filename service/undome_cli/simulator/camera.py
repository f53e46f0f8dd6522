"""A simulated camera: a short clip, encoded once and then looped over RTSP at almost no CPU cost."""

import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from undome.config.address import RtspAddress
from undome.config.schema import Encoding, Listener
from undome.media import encoding
from undome.media.frames import ColorMetadata, Frame
from undome.media.recordings.reader import VideoReader, open_video
from undome.runtime import mediamtx_install, ports
from undome.runtime.child import Task
from undome.runtime.mediamtx import MediaMtx
from undome.runtime.supervisor import Job, Supervisor
from undome_cli.simulator import player
from undome_models.render.scene import LOOP_S, VEIL, Dome, DomeScene

CAMERA_ENCODING = Encoding(preset="veryfast", crf=21)
CAMERA_TAGS = ColorMetadata(colorspace=1, color_primaries=1, color_trc=1)  # BT.709
MAX_CLIP_S = 20
HANG_TIMEOUT_S = 30
DEMO_VEIL_SEED = 2


def write_clip(
    path: Path,
    images: Iterable[np.ndarray],
    fps: float,
    settings: Encoding = CAMERA_ENCODING,
    key_frame_indices: Container[int] | None = None,
) -> Path:
    """Encodes like a camera: no B-frames, and a key frame every second, or at `key_frame_indices` if given."""
    time_base = 1 / Fraction(fps).limit_denominator(1001)
    key_frame_indices = range(0, sys.maxsize, max(1, round(fps))) if key_frame_indices is None else key_frame_indices
    with av.open(str(path), "w", "mpegts") as container:
        stream = container.add_stream(encoding.SOFTWARE[settings.codec], 1 / time_base)
        assert isinstance(stream, av.VideoStream)
        for index, image in enumerate(images):
            frame = Frame.from_rgb(image, CAMERA_TAGS)
            if index == 0:
                encoding.configure_encoder(stream.codec_context, settings, frame, fps, live=True)
            container.mux(
                stream.encode(frame.to_encoder_frame(index, time_base, is_keyframe=index in key_frame_indices))
            )
        container.mux(stream.encode(None))
    return path


def join_clips(path: Path, clips: Iterable[Path]) -> Path:
    """Concatenates `clips` without transcoding. Each must come from `write_clip` and last `LOOP_S`."""
    with av.open(str(path), "w") as output:
        for index, clip in enumerate(clips):
            with av.open(str(clip)) as source:
                stream = output.streams[0] if index else output.add_stream_from_template(source.streams[0])
                for packet in (packet for packet in source.demux() if packet.size):
                    packet.dts = packet.pts = (packet.pts or 0) + round(index * LOOP_S / float(packet.time_base))
                    packet.stream = stream
                    output.mux(packet)
    return path


def add_veil(images: Iterable[np.ndarray], size: tuple[int, int]) -> Iterator[np.ndarray]:
    return map(Dome(size, DEMO_VEIL_SEED, VEIL).add_glare, images)


def render_scene_frames(size: tuple[int, int], fps: float, ring: bool = True) -> Iterator[np.ndarray]:
    scene = DomeScene(size)
    return (
        (scene.render_reflected if ring else scene.render_clean)(index / fps) for index in range(round(LOOP_S * fps))
    )


def read_clip_frames(path: Path, size: tuple[int, int] | None = None, ring: bool = True) -> Iterator[np.ndarray]:
    """Yields the first `MAX_CLIP_S` of a video file, with a rendered ring if `ring` is true."""
    with open_video(path) as container:
        reader = VideoReader(container)
        dome = None
        for item in itertools.islice(reader.read_frames(), round(MAX_CLIP_S * reader.fps)):
            assert isinstance(item, tuple)
            size = size or item[0].yuv.size
            image = item[0].yuv.resize(*size).to_rgb()
            dome = dome or Dome(size)
            yield dome.add_glare(image) if ring else image


def read_clip_fps(path: Path) -> float:
    with open_video(path) as container:
        return float(VideoReader(container).fps)


@dataclass
class Cameras:
    """A private RTSP server on loopback, and one process for each playing clip."""

    server: MediaMtx
    supervisor: Supervisor
    directory: Path
    _jobs: dict[str, Job]

    def get_address(self, name: str) -> RtspAddress:
        return RtspAddress(self.server.publish_address.host, self.server.publish_address.port, f"/{name}")

    def start(self, job: Job) -> None:
        self._jobs[job.task.name] = job
        self.supervisor.set_jobs(self._jobs.values())
        self.supervisor.wait_for_report(job.task.name)

    def play(self, name: str, clip: Path) -> RtspAddress:
        playback = player.Playback(clip, self.server.publish_address.with_path(name))
        self.start(Job(Task(name, player.run_playback, playback), HANG_TIMEOUT_S))
        return self.get_address(name)

    def stop(self, name: str) -> None:
        del self._jobs[name]
        self.supervisor.set_jobs(self._jobs.values())
        while name in self.supervisor.children:
            time.sleep(0.01)


@contextmanager
def simulate_cameras(
    mediamtx: Path | None = None, configure_server: Callable[[MediaMtx], None] | None = None
) -> Iterator[Cameras]:
    server = MediaMtx(mediamtx_install.ensure_binary(mediamtx), Listener(port=ports.find_free_port()), None)
    if configure_server:
        configure_server(server)
    with tempfile.TemporaryDirectory(prefix="undome-") as directory:
        cameras = Cameras(server, Supervisor(), Path(directory), {})
        try:
            cameras.start(server.build_job(cameras.directory, "camera-server", HANG_TIMEOUT_S))
            yield cameras
        finally:
            cameras.supervisor.stop()
