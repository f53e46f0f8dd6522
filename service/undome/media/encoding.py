"""Configures an encoder, in software, on NVENC or on Quick Sync."""

import math
import os
from fractions import Fraction

import av

from undome.config.schema import Encoding
from undome.media.frames import Frame
from undome.media.packets import TICK

SOFTWARE = {"h264": "libx264", "h265": "libx265"}
NVENC = {"h264": "h264_nvenc", "h265": "hevc_nvenc"}
QUICK_SYNC = {"h264": "h264_qsv", "h265": "hevc_qsv"}
HARDWARE = (NVENC, QUICK_SYNC)  # in the order that they are tried
# PyAV raises a plain ValueError for a codec that its build lacks.
CODEC_ERRORS = (av.FFmpegError, RuntimeError, ValueError)
DEFAULT_CRF = 22  # the highest that kept every clip tried at 40 dB
DEFAULT_KEYFRAME_S = 2.0
NVENC_PRESETS = {
    "ultrafast": "p1",
    "superfast": "p2",
    "veryfast": "p3",
    "faster": "p4",
    "fast": "p4",
    "medium": "p5",
    "slow": "p6",
}
QUICK_SYNC_PRESETS = {"ultrafast": "veryfast", "superfast": "veryfast"}  # it has the other presets
LAMBDA_PER_QP = 118  # FFmpeg's unit of quality
# What one core encodes with headroom. Each further thread adds a slice to the frame, which costs bits.
PIXELS_PER_THREAD_S = 40e6
LIVE_X264 = "stitchable=1:scenecut=0"  # the same parameter sets at any CRF, and key frames only where they are forced
# Between key frames, 4x4 blocks and weighted prediction take a tenth of the time, and gain about 0.2 dB.
# Adaptive quantisation at full strength spends bits and time on flat areas that are far above 40 dB.
SUPERFAST_X264 = "partitions=i8x8:weightp=0:aq-strength=0.6"
# Less motion search with the same profile, so that a recording can continue through the change.
FAST_MODE_X264 = "subme=0:me=dia:partitions=none:no-deblock=1:aq-mode=0:trellis=0"
FAST_MODE_X265 = "min-cu-size=32:max-merge=1:me=dia:psy-rd=0:no-deblock=1:aq-mode=0:temporal-mvp=0"  # on ultrafast
INFINITE_GOP = 1 << 20  # frames between key frames: the caller forces them by time, since frame rates vary
QUICK_SYNC_MAX_GOP = 0xFFFF  # its GOP size has 16 bits


def _build_options(name: str, settings: Encoding, live: bool) -> dict[str, str]:
    options = dict.fromkeys(("b", "maxrate", "bufsize"), str(settings.bitrate)) if settings.bitrate else {}
    if name in QUICK_SYNC.values():
        options |= {
            "preset": QUICK_SYNC_PRESETS.get(settings.preset, settings.preset),
            "async_depth": "1",
            "forced_idr": "1",
        }
        # A fixed quantiser, since Intel's other modes need firmware that many hosts do not load.
        quality = {"flags": "+qscale", "global_quality": str((settings.crf or DEFAULT_CRF) * LAMBDA_PER_QP)}
        return options if settings.bitrate else options | quality
    options["forced-idr"] = "1"
    if name in NVENC.values():
        options |= {
            "preset": NVENC_PRESETS[settings.preset],
            "tune": "ll",
            "delay": "0",
            "zerolatency": "1",
            "rc": "vbr",
        }
        return options if settings.bitrate else options | {"cq": str(settings.crf or DEFAULT_CRF), "b": "0"}
    options["preset"] = settings.preset
    if not settings.bitrate:
        options["crf"] = str(settings.crf or DEFAULT_CRF)
    if live:
        options["tune"] = "zerolatency"
    if name == "libx265":
        options["x265-params"] = "log-level=none:info=0:open-gop=0" + (":repeat-headers=1:scenecut=0" if live else "")
    return options


def choose_thread_count(size: tuple[int, int], fps: float) -> int:
    return min(math.ceil(size[0] * size[1] * fps / PIXELS_PER_THREAD_S), len(os.sched_getaffinity(0)))


def configure_encoder(
    encoder: av.VideoCodecContext, settings: Encoding, reference_frame: Frame, fps: float, live: bool
) -> None:
    encoder.width, encoder.height = reference_frame.yuv.size
    is_quick_sync = encoder.name in QUICK_SYNC.values()
    encoder.pix_fmt = "nv12" if is_quick_sync else "yuv420p"
    encoder.framerate = Fraction(fps).limit_denominator(1001)
    reference_frame.tags.apply_tags(encoder)
    if reference_frame.tags.pixel_aspect:
        encoder.sample_aspect_ratio = reference_frame.tags.pixel_aspect
    encoder.options.update(_build_options(encoder.name, settings, live))
    if live:
        encoder.max_b_frames = 0
        encoder.gop_size = QUICK_SYNC_MAX_GOP if is_quick_sync else INFINITE_GOP
        encoder.thread_type = "SLICE"
        encoder.thread_count = choose_thread_count(reference_frame.yuv.size, fps)
    else:
        encoder.gop_size = max(1, round((settings.keyframe_s or DEFAULT_KEYFRAME_S) * fps))
        encoder.thread_type = "AUTO"


def open_live_encoder(
    name: str, settings: Encoding, reference_frame: Frame, fps: float, time_base: Fraction, is_fast_mode: bool = False
) -> av.VideoCodecContext:
    """A hardware encoder is created even with no GPU, and fails only when it is opened."""
    encoder = av.CodecContext.create(name, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.time_base = time_base
    configure_encoder(encoder, settings, reference_frame, fps, live=True)
    if name == SOFTWARE["h264"]:
        speed_options = [SUPERFAST_X264] * (settings.preset == "superfast") + [FAST_MODE_X264] * is_fast_mode
        encoder.options |= {"x264-params": ":".join([LIVE_X264, *speed_options])}
    elif name == SOFTWARE["h265"] and is_fast_mode:
        encoder.options |= {"preset": "ultrafast", "x265-params": f"{encoder.options['x265-params']}:{FAST_MODE_X265}"}
    encoder.open()
    return encoder


def encode_live_frame(encoder: av.VideoCodecContext, frame: Frame, ticks: int, is_keyframe: bool) -> list[av.Packet]:
    return encoder.encode(frame.to_encoder_frame(ticks, TICK, is_keyframe, str(encoder.pix_fmt)))
