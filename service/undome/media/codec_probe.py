"""`python -m undome.media.codec_probe NAME` puts a built-in clip through a codec, and prints the result."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import av
import cv2
import numpy as np

from undome.config.schema import Encoding
from undome.errors import UndomeError
from undome.media import encoding
from undome.media.codec_checks import NVDEC, PASSED
from undome.media.decoder import open_decoder
from undome.media.frames import FULL_RANGE, ColorMetadata, Frame, compute_psnr
from undome.media.nal import SYNTAX, Head
from undome.media.packets import TICK, TICKS_PER_S, CodecParameters
from undome.media.pyav import get_error_reason

SIZE = (704, 396)  # neither the rows nor the chroma's width are a whole number of a GPU's blocks
FPS = 25
FRAME_COUNT = 8
KEYFRAME_INDICES = (0, 5)
PAN_PIXELS = 6  # pixels a frame
TAGS = ColorMetadata(colorspace=1, color_range=FULL_RANGE, color_primaries=1, color_trc=1)
# In RGB, for the worst frame. x264 and x265 give about 40, the wrong range 31, and a shift by one pixel 28.
MIN_PSNR_DB = 33
MAX_MESSAGES = 5
NVIDIA_FIX = "The GPU may have no such unit. In a container, set NVIDIA_DRIVER_CAPABILITIES=compute,video,utility"
INTEL_FIX = "It needs Intel's media driver and VPL runtime: on Debian, intel-media-va-driver and libmfx-gen1.2"


def create_clip() -> list[Frame]:
    """A pan over patches of colour with a fine grain."""
    rng = np.random.default_rng(0)
    size = (SIZE[0] + PAN_PIXELS * FRAME_COUNT, SIZE[1])
    patches = cv2.resize(rng.integers(0, 256, (9, 16, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)
    grain = cv2.resize(rng.integers(0, 90, (size[1] // 3, size[0] // 3), np.uint8), size)
    scene = cv2.addWeighted(patches, 1, cv2.cvtColor(grain, cv2.COLOR_GRAY2RGB), 1, -45)
    return [Frame.from_rgb(scene[:, PAN_PIXELS * index :][:, : SIZE[0]], TAGS) for index in range(FRAME_COUNT)]


def _encode_frames(name: str, frames: list[Frame]) -> Iterator[av.Packet]:
    encoder = encoding.open_live_encoder(name, Encoding(), frames[0], FPS, TICK)
    for index, frame in enumerate(frames):
        ticks = index * TICKS_PER_S // FPS
        packets = encoding.encode_live_frame(encoder, frame, ticks, index in KEYFRAME_INDICES)
        if [packet.pts for packet in packets] != [ticks]:
            raise UndomeError("it holds frames back")
        yield packets[0]


def _decode_packets(codec: str, packets: list[av.Packet], hardware: bool = False) -> list[Frame]:
    decoder = open_decoder(CodecParameters(codec, None), hardware)
    frames = [frame for packet in packets for frame in decoder.decode(av.Packet(bytes(packet)))]
    return [Frame.from_native(frame) for frame in (*frames, *decoder.decode(None))]


def _compare_frames(decoded: list[Frame], originals: list[Frame]) -> None:
    if [(frame.yuv.size, replace(frame.tags, pixel_aspect=None)) for frame in decoded] != [(SIZE, TAGS)] * len(
        originals
    ):
        raise UndomeError("the clip came back with other frames, or other colour tags")
    min_psnr_db = min(compute_psnr(frame.yuv, original.yuv) for frame, original in zip(decoded, originals, strict=True))
    if not min_psnr_db >= MIN_PSNR_DB:
        raise UndomeError(f"the clip came back at {min_psnr_db:.0f} dB, and {MIN_PSNR_DB} are needed")


def check_encoder(name: str) -> None:
    frames = create_clip()
    codec = av.Codec(name, "w").canonical_name
    packets = list(_encode_frames(name, frames))
    for index, packet in enumerate(packets):
        header = Head.parse(bytes(packet), codec)
        can_start = header.is_idr and set(SYNTAX[codec].parameter_sets) <= {unit_type for unit_type, _ in header.units}
        if packet.is_keyframe != can_start or can_start != (index in KEYFRAME_INDICES):
            raise UndomeError("its key frames are not IDR frames at the requested positions")
    _compare_frames(_decode_packets(codec, packets), frames)


def check_nvdec() -> None:
    frames = create_clip()
    _compare_frames(
        _decode_packets("h264", list(_encode_frames(encoding.SOFTWARE["h264"], frames)), hardware=True), frames
    )


@contextmanager
def _capture_ffmpeg_errors() -> Iterator[list[tuple[int, str, str]]]:
    level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    try:
        with av.logging.Capture(local=False) as records:
            yield records
    finally:
        av.logging.set_level(level)


def probe_codec(name: str) -> str:
    """`PASSED`, or the reason on one line. Only FFmpeg's log names some causes, such as a driver that is too old."""
    with _capture_ffmpeg_errors() as records:
        try:
            check_nvdec() if name == NVDEC else check_encoder(name)
        except UndomeError as error:
            return f"it failed its check: {error}"
        except encoding.CODEC_ERRORS as error:
            messages = dict.fromkeys(" ".join(message.split()).rstrip(".") for _, _, message in records)
            reason = "; ".join([get_error_reason(error), *filter(None, messages)][:MAX_MESSAGES])
            return f"it does not work ({reason}). {INTEL_FIX if name in encoding.QUICK_SYNC.values() else NVIDIA_FIX}"
    return PASSED


if __name__ == "__main__":
    print(f"\n{probe_codec(sys.argv[1])}")
