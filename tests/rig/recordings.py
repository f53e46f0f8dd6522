"""Tiny recordings whose frames encode their indices, and the faults that recorders introduce."""

import struct
from fractions import Fraction

import av
import numpy as np

from rig.oracle import Oracle
from undome.cleaning.video import FILE_ENCODING, clean_video
from undome.filter.options import Options
from undome.filter.video import SyncEstimator, VideoFilter

FPS = 10
SAMPLE_RATE = 16000
BITS = 8
MARK = "processed by a test"
BEEP_S = 0.2


def draw_number(number, size=(64, 48)):
    """Stripes that encode `number` in binary, above a grey half with one white corner."""
    image = np.full((size[1], size[0], 3), 90, np.uint8)
    stripes = (number >> np.arange(size[0]) * BITS // size[0] & 1) * 160 + 40
    image[: size[1] // 2] = stripes[:, None]
    image[size[1] * 3 // 4 :, : size[0] // 4] = 250
    return image


def read_number(image):
    rows, columns = image.shape[:2]
    bits = image[rows // 4, ((np.arange(BITS) + 0.5) * columns / BITS).astype(int), 1] > 120
    return int(bits @ (1 << np.arange(BITS)))


def write_recording(
    path, count=20, first=0, times=None, b_frames=0, audio_codec=None, audio_intervals_s=None, beeps_s=(), **extra
):
    """`audio_intervals_s` lists the intervals that have audio. `extra`: size, codec, options, muxing, prepare."""
    times = np.arange(count) / FPS if times is None else times
    codec = extra.get("codec", "libx264")
    size = extra.get("size", (64, 48))
    with av.open(str(path), "w", container_options=extra.get("muxing", {})) as container:
        video = container.add_stream(codec, FPS, width=size[0], height=size[1])
        video.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        tick = video.codec_context.time_base = Fraction(1, FPS if np.allclose(np.diff(times), 1 / FPS) else 1000)
        codec_options = {
            "libx264": {"x264-params": "b-adapt=0:scenecut=0", "preset": "veryfast"},
            "libx265": {"x265-params": f"log-level=none:b-adapt=0:bframes={b_frames}:pools=none", "preset": "veryfast"},
        }
        video.codec_context.options = (
            {"g": str(FPS), "bf": str(b_frames)} | codec_options.get(codec, {}) | extra.get("options", {})
        )
        audio_stream = audio_codec and container.add_stream(
            audio_codec, 8000 if audio_codec == "g726" else SAMPLE_RATE, layout="mono"
        )
        if audio_codec == "aac":  # the other coders hang on a beep in silence
            audio_stream.codec_context.options = {"aac_coder": "fast"}
        if audio_codec == "g726":
            audio_stream.codec_context.bit_rate = 32000
        packets = extra.get("prepare", lambda *_: None)(container, video) or []
        for index, time_s in enumerate(times):
            frame = av.VideoFrame.from_ndarray(draw_number(first + index, size), "rgb24").reformat(
                format=video.codec_context.pix_fmt
            )
            frame.pts = round(time_s / tick)
            frame.time_base = tick
            packets += video.encode(frame)
        packets += video.encode(None)
        if audio_stream:
            packets += _encode_beeps(audio_stream, audio_intervals_s or [(times[0], times[-1] + 1 / FPS)], beeps_s)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def _encode_beeps(stream, intervals_s, beeps_s):
    packets = []
    rate = stream.codec_context.rate
    for start_s, end_s in intervals_s:
        for first in range(round(start_s * rate), round(end_s * rate), rate // 50):
            times = (first + np.arange(rate // 50)) / rate
            is_on = sum((times >= beep_s) & (times < beep_s + BEEP_S) for beep_s in beeps_s)
            wave = (np.sin(times * 2 * np.pi * 440) * 16000 * is_on).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(wave[None], "s16", "mono")
            frame.sample_rate = rate
            frame.pts = first
            frame.time_base = Fraction(1, rate)
            packets += stream.encode(frame)
    return packets + stream.encode(None)


def concatenate_files(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def shift_timestamps(path, get_shift_s):
    """Edits a transport stream's timestamps, since no muxer writes bad ones.

    `get_shift_s(is_video, index, dts_s)` returns the seconds to add, or None to remove the packet's timestamps.
    """
    data = bytearray(path.read_bytes())
    counts = {True: 0, False: 0}
    for start in range(0, len(data), 188):
        pes = start + 4 + (data[start + 4] + 1 if data[start + 3] & 0x20 else 0)
        if not data[start + 1] & 0x40 or data[pes : pes + 3] != b"\0\0\1":
            continue
        is_video = data[pes + 3] >= 0xE0
        offsets = range(pes + 9, pes + (19 if data[pes + 7] & 0x40 else 14), 5)
        fields = [int.from_bytes(data[offset : offset + 5]) for offset in offsets]
        timestamps = [(field >> 33 & 7) << 30 | (field >> 17 & 0x7FFF) << 15 | field >> 1 & 0x7FFF for field in fields]
        shift_s = get_shift_s(is_video, counts[is_video], timestamps[-1] / 90_000)
        counts[is_video] += 1
        for offset, field, timestamp in zip(offsets, fields, timestamps, strict=True):
            shifted = (timestamp + round((shift_s or 0) * 90_000)) % 2**33
            field = (
                field >> 36 << 36
                | shifted >> 30 << 33
                | (shifted >> 15 & 0x7FFF) << 17
                | (shifted & 0x7FFF) << 1
                | 0x100010001
            )
            data[offset : offset + 5] = b"\xff" * 5 if shift_s is None else field.to_bytes(5)
        if shift_s is None:
            data[pes + 7] &= 0x3F
    path.write_bytes(data)
    return path


def write_dav(path, count=20):
    """As a Dahua recorder exports it: H.264 and A-law, dated 4 March 2026."""
    with av.open(str(write_recording(path.with_suffix(".h264"), count))) as container, path.open("wb") as file:
        for index, packet in enumerate(packet for packet in container.demux() if packet.size):
            date = 26 << 26 | 3 << 22 | 4 << 17 | 12 << 12 | index // FPS
            video = 0xFD if packet.is_keyframe else 0xFC, bytes((0x80, 0, 8, 6, 0x81, 0, 2, FPS)), bytes(packet)
            for packet_type, extension, data in (video, (0xF0, bytes((0x83, 1, 0x0E, 2)), b"\xd5" * (8000 // FPS))):
                size = 24 + len(extension) + len(data) + 8
                header = struct.pack(
                    "<4BIIIHBB", packet_type, 0, 0, 0, index, size, date, index * 100, len(extension), 0
                )
                file.write(b"DHAV" + header + extension + data + b"dhav" + struct.pack("<I", size))
    return path


def clean_recording(source, target, passthrough=True, estimator=None, **options):
    def create_filter():
        return VideoFilter(SyncEstimator(estimator or Oracle()), Options(**options))

    return clean_video(source, target, create_filter, FILE_ENCODING, MARK, lambda *_: None, passthrough)


def read_frames(path):
    """Returns each frame's number and its time."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    times = [float((frame.dts if path.suffix == ".avi" else frame.pts) * frame.time_base) for frame in frames]
    return [read_number(frame.to_ndarray(format="rgb24")) for frame in frames], np.array(times)


def find_beeps(path):
    """Returns the start time of each beep."""
    loud_times_s = []
    played_s = 0
    with av.open(str(path)) as container:
        for frame in container.decode(audio=0):
            wave = frame.to_ndarray()[0]
            wave = wave if wave.dtype.kind == "f" else wave / 32768
            start_s = played_s if path.suffix == ".avi" else frame.time  # AVI only counts samples
            loud_times_s.extend(start_s + np.flatnonzero(abs(wave) > 0.2) / frame.sample_rate)
            played_s += frame.samples / frame.sample_rate
    return np.array(loud_times_s)[np.diff(loud_times_s, prepend=-1) > BEEP_S / 2]
