"""Measures the quality and bit rate of the default encoder settings, on scenes with no reflection."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from undome.config.schema import Encoding
from undome.media.codec_checks import CodecChecks
from undome.media.decoder import Decoder
from undome.media.encoding import HARDWARE
from undome.media.packets import TICKS_PER_S, CodecParameters
from undome.media.recordings.reader import VideoReader, open_video
from undome.relay.messages import MAIN
from undome.worker.output import Output
from undome_cli.bench.clips import Case, Clips
from undome_cli.bench.figures import Figure
from undome_cli.simulator import camera
from undome_models.render.sensor import add_noise

NIGHT_ENCODING = Encoding(codec="h265", preset="ultrafast", crf=26)
NIGHT_NOISE_LEVELS = 6
NIGHT_GAIN = 0.55
MAX_CLIP_S = 60


def _write_night_clip(clips: Clips, case: Case) -> Path:
    rng = np.random.default_rng(0)
    dimmed_grey = np.full((3, 3), NIGHT_GAIN / 3)
    images = (
        add_noise(rng, cv2.transform(image, dimmed_grey), NIGHT_NOISE_LEVELS) for image in clips.generate_images(case)
    )
    return camera.write_clip(clips.directory / "night.ts", images, case.fps, NIGHT_ENCODING)


def _measure_output(label: str, clip: Path, output: Output) -> list[Figure]:
    decoder = Decoder(label, CodecParameters("h264", None), False)
    sent_bytes = 0
    cpu_s = 0.0
    psnrs_db = []
    with open_video(clip) as container:
        packet_sizes = [packet.size for packet in container.demux(VideoReader(container).video)]
    with open_video(clip) as container:
        reader = VideoReader(container)
        output.set_camera_codec(reader.video.codec_context.name)
        fps = float(reader.fps)
        frames = (item[0] for item in reader.read_frames() if isinstance(item, tuple))
        for number, frame in enumerate(itertools.islice(frames, round(MAX_CLIP_S * fps))):
            output.count_camera_bytes(packet_sizes[number])
            started_s = time.process_time()
            (encoded,) = output.encode(frame, round(number / fps * TICKS_PER_S), 0, fps)
            cpu_s += time.process_time() - started_s
            ((decoded, _, _),) = decoder.decode_packet(encoded.packet)
            sent_bytes += len(encoded.packet.data)
            psnrs_db.append(cv2.PSNR(decoded.yuv.to_rgb(), frame.yuv.to_rgb()))
    camera_bytes = sum(packet_sizes[: len(psnrs_db)])
    output_mbps, camera_mbps = (byte_count * 8e-6 * fps / len(psnrs_db) for byte_count in (sent_bytes, camera_bytes))
    label = f"encoder {output.encoder_name}, {label}"
    return [
        Figure(label, "dB (RGB) against the camera", fmean(psnrs_db)),
        Figure(label, "Mbit/s", output_mbps, camera_mbps, "the camera"),
        Figure(label, "CPU ms a frame, encoding alone", cpu_s * 1000 / len(psnrs_db)),
    ]


def measure_clip(label: str, clip: Path, settings: Encoding) -> Iterator[Figure]:
    """Measures the software encoder in normal and fast mode, and the hardware encoder that a camera would use."""
    checks = CodecChecks()

    def measure_mode(try_hardware: bool, is_fast_mode: bool = False) -> list[Figure]:
        output = Output(label, MAIN, settings, try_hardware, lambda: "bench", checks)
        output.is_fast_mode = is_fast_mode
        return _measure_output(label, clip, output)

    yield from (normal_figures := measure_mode(try_hardware=False))
    for fast, normal in zip(measure_mode(try_hardware=False, is_fast_mode=True), normal_figures, strict=True):
        yield Figure(f"{fast.what}, hurried", fast.unit, fast.value, normal.value, "unhurried")
    if any(checks.get_failure_reason(names["h264"], timeout_s=None) is None for names in HARDWARE):
        yield from measure_mode(try_hardware=True)


def measure_encoder(clips: Clips, case: Case) -> Iterator[Figure]:
    yield from measure_clip(f"{case}, day, H.264", clips.get_path(case), Encoding())
    yield from measure_clip(f"{case}, noisy night, H.265", _write_night_clip(clips, case), Encoding())
