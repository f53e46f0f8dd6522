"""Decodes a camera's packets, in software or on NVDEC."""

import logging
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import av
from av.codec.hwaccel import HWAccel

from undome.media.codec_checks import NVDEC, CodecChecks
from undome.media.encoding import CODEC_ERRORS
from undome.media.frames import Frame, compute_psnr
from undome.media.nal import SYNTAX, Head, add_recovery_point
from undome.media.packets import TICKS_PER_S, CodecParameters, EncodedPacket
from undome.media.pyav import get_error_reason

log = logging.getLogger(__name__)

# Corruption propagates until the next key frame, but a stream with almost no key frames recovers without one.
MAX_DAMAGE_TICKS = 10 * TICKS_PER_S
# Above this, one core cannot both decode and encode in time. Each further thread adds a frame of delay.
MAX_SINGLE_THREAD_PIXELS = 2048 * 1536
THREADS = 3
# NVDEC saves CPU only at these GOP lengths: software also decodes each key frame, and at times the whole GOP.
MIN_GOP_TICKS = 0.4 * TICKS_PER_S
MAX_GOP_TICKS = 4.5 * TICKS_PER_S
MIN_MATCH_PSNR_DB = 50  # decoders agree exactly, except in how 10 bits are rounded to 8


def open_decoder(codec: CodecParameters, hardware: bool, threads: int = 1) -> av.VideoCodecContext:
    decoder = av.CodecContext.create(
        codec.name, "r", hwaccel=HWAccel("cuda", allow_software_fallback=False) if hardware else None
    )
    assert isinstance(decoder, av.VideoCodecContext)
    if hardware and not decoder.is_hwaccel:  # PyAV silently falls back to software
        raise ValueError(f"this PyAV has no NVDEC for {codec.name}")
    decoder.extradata = codec.extradata
    decoder.thread_count = threads
    decoder.thread_type = "FRAME"
    return decoder


class Decoded(NamedTuple):
    frame: Frame
    ticks: int
    is_damaged: bool  # also True if damage cannot be detected


class SoftwareDecoder:
    def __init__(self, codec: CodecParameters) -> None:
        self.error_count = 0
        self._codec = codec
        self._damaged_until = -1
        self._lone_keyframe: EncodedPacket | None = None
        self._is_running = False
        self._newest_ticks = self._skipped_ticks = -1
        self._decoder = open_decoder(codec, hardware=False)

    def decode_packet(self, packet: EncodedPacket) -> list[Decoded]:
        keyframe = self._lone_keyframe
        self._lone_keyframe = None
        if keyframe and not packet.is_keyframe:  # the decoder has since been drained
            self._skipped_ticks = keyframe.ticks
            return self._feed_decoder(keyframe) + self._feed_decoder(packet)
        if packet.is_keyframe and self._needs_threads():
            buffered_frames = self.drain_frames()
            self._decoder = open_decoder(self._codec, hardware=False, threads=THREADS)
            return buffered_frames + self._feed_decoder(packet)
        return self._feed_decoder(packet)

    def decode_keyframe(self, keyframe: EncodedPacket) -> list[Decoded]:
        """Decodes a key frame without delay. The rest of its GOP may follow later, or never."""
        self._lone_keyframe = None
        self._is_running = False
        frames = self._feed_decoder(keyframe)
        if not any(frame.ticks == keyframe.ticks for frame in frames):
            frames = frames + self.drain_frames()
            self._lone_keyframe = keyframe
        return frames[-1:]

    def drain_frames(self) -> list[Decoded]:
        """Returns the buffered frames. Decoding must then restart at a key frame."""
        try:
            return self._convert_frames(self._decoder.decode(None), self._newest_ticks)
        except av.FFmpegError:
            self.error_count += 1
            return []
        finally:
            self._decoder.flush_buffers()
            self._is_running = False

    def _feed_decoder(self, packet: EncodedPacket) -> list[Decoded]:
        self._newest_ticks = packet.ticks
        # Add a recovery point only at the start: it makes the decoder drop B-frames that reference earlier frames.
        is_start = packet.is_keyframe and not self._is_running
        self._is_running = self._is_running or packet.is_keyframe
        av_packet = av.Packet(add_recovery_point(packet.data, self._codec.name) if is_start else packet.data)
        av_packet.pts = packet.ticks
        try:
            frames = self._decoder.decode(av_packet)
        except av.FFmpegError:
            self.error_count += 1
            self._damaged_until = packet.ticks + MAX_DAMAGE_TICKS
            return []
        return self._convert_frames(frames, packet.ticks)

    def _needs_threads(self) -> bool:
        """The size is known only after a decoded frame, and a new decoder can take over only at a key frame."""
        decoder = self._decoder
        is_large = decoder.width * decoder.height > MAX_SINGLE_THREAD_PIXELS and self._codec.name in ("h264", "hevc")
        return is_large and decoder.thread_count == 1 and len(os.sched_getaffinity(0)) > THREADS

    def _convert_frames(self, frames: list[av.VideoFrame], packet_ticks: int) -> list[Decoded]:
        results = []
        for frame in frames:
            ticks = packet_ticks if frame.pts is None else frame.pts
            if frame.is_corrupt:
                self._damaged_until = ticks + MAX_DAMAGE_TICKS
            elif frame.key_frame:
                self._damaged_until = -1
            if ticks != self._skipped_ticks:
                converted = Frame.from_native(frame, self._decoder.sample_aspect_ratio)
                results.append(Decoded(converted, ticks, ticks < self._damaged_until))
        return results


class Decoder:
    """Software, with NVDEC taking over at an IDR where it can. No frame is lost at a switch.

    FFmpeg cannot detect damage under NVDEC, so its frames all count as damaged, and the filter learns from none.
    Software also decodes the key frames, and takes over immediately when `checks_every_frame` is set.
    """

    def __init__(
        self, camera: str, codec: CodecParameters, try_hardware: bool, checks: CodecChecks | None = None
    ) -> None:
        self.checks_every_frame = False
        self._camera = camera
        self._codec = codec
        self._checks = (checks or CodecChecks()) if try_hardware else None
        self._software = SoftwareDecoder(codec)
        self._hardware_future: Future[av.VideoCodecContext] | None = None
        self._failure_reason = None if codec.name in SYNTAX else "it is used only for H.264 and H.265"
        self._keyframe_ticks: int | None = None
        # The packets that NVDEC has decoded since the newest key frame. Empty in software.
        self._hardware_gop: list[EncodedPacket] = []
        self._hardware_ticks = -1  # of NVDEC's newest frame

    @property
    def error_count(self) -> int:
        return self._software.error_count

    @property
    def name(self) -> str:
        return NVDEC if self._hardware_gop else "software"

    @property
    def reasons(self) -> dict[str, str]:
        """Why NVDEC is not in use."""
        if self._hardware_gop or not self._checks:
            return {}
        idle_reason = "it waits for steady glare, and for IDR frames that are 0.4 to 4.5 s apart"
        return {NVDEC: self._checks.get_failure_reason(NVDEC) or self._failure_reason or idle_reason}

    def decode_packet(self, packet: EncodedPacket) -> list[Decoded]:
        if packet.is_keyframe and self._checks:
            can_use_hardware = self._can_use_hardware(packet)
            self._keyframe_ticks = packet.ticks
            self._hardware_gop = []
            return self._start_hardware_gop(packet) if can_use_hardware else self._decode_in_software([packet])
        if not self._hardware_gop:
            return self._decode_in_software([packet])
        error = None
        if not self.checks_every_frame and packet.ticks - self._hardware_gop[0].ticks <= MAX_GOP_TICKS:
            try:
                frame = self._decode_on_hardware(packet)
            except CODEC_ERRORS as hardware_error:
                error = hardware_error
            else:
                self._hardware_gop.append(packet)
                self._hardware_ticks = packet.ticks
                return [Decoded(frame, packet.ticks, is_damaged=True)]
        missed_packets = self._hardware_gop[1:]
        self._hardware_gop = []
        error_count = self.error_count
        frames = self._decode_in_software([*missed_packets, packet])
        # If software fails too, the packet is corrupt and NVDEC is not at fault.
        if error and self.error_count == error_count and not any(frame.is_damaged for frame in frames):
            self._disable_hardware(error)
        return frames

    def decode_keyframe(self, keyframe: EncodedPacket) -> list[Decoded]:
        """Decodes a key frame without delay. The rest of its GOP may follow later, or never."""
        self._keyframe_ticks = None
        self._hardware_gop = []
        return self._software.decode_keyframe(keyframe)

    def drain_frames(self) -> list[Decoded]:
        """Returns the buffered frames. Decoding must then restart at a key frame."""
        self._hardware_gop = []
        return self._drop_duplicates(self._software.drain_frames())

    def _decode_in_software(self, packets: list[EncodedPacket]) -> list[Decoded]:
        return [frame for packet in packets for frame in self._drop_duplicates(self._software.decode_packet(packet))]

    def _drop_duplicates(self, frames: list[Decoded]) -> list[Decoded]:
        return [frame for frame in frames if frame.ticks > self._hardware_ticks]

    def _can_use_hardware(self, keyframe: EncodedPacket) -> bool:
        if self.checks_every_frame or self._keyframe_ticks is None or self._failure_reason or not self._checks:
            return False
        is_regular = MIN_GOP_TICKS <= keyframe.ticks - self._keyframe_ticks <= MAX_GOP_TICKS
        if (
            self._checks.get_failure_reason(NVDEC)
            or not is_regular
            or not Head.parse(keyframe.data, self._codec.name).is_idr
        ):
            return False
        if self._hardware_future is None:  # in the background, since creating a CUDA context would delay the video
            executor = ThreadPoolExecutor(1)
            self._hardware_future = executor.submit(open_decoder, self._codec, hardware=True)
            executor.shutdown(wait=False)
        return self._hardware_future.done()

    def _start_hardware_gop(self, keyframe: EncodedPacket) -> list[Decoded]:
        buffered_frames = self.drain_frames()
        software_frames = self._software.decode_keyframe(keyframe)
        if software_frames and not software_frames[0].is_damaged:
            try:
                actual = self._decode_on_hardware(keyframe).yuv
                expected = software_frames[0].frame.yuv
                if actual.size != expected.size or compute_psnr(actual, expected) < MIN_MATCH_PSNR_DB:
                    raise ValueError("its frame differs from the software decoder's")
                self._hardware_gop = [keyframe]
                self._hardware_ticks = keyframe.ticks
            except CODEC_ERRORS as error:
                self._disable_hardware(error)
        return buffered_frames + software_frames

    def _decode_on_hardware(self, packet: EncodedPacket) -> Frame:
        assert self._hardware_future is not None
        decoder = self._hardware_future.result()
        av_packet = av.Packet(packet.data)
        av_packet.pts = packet.ticks
        frames = decoder.decode(av_packet)
        if [frame.pts for frame in frames] != [packet.ticks]:
            raise ValueError("it holds frames back, as with B-frames")
        return Frame.from_native(frames[0], decoder.sample_aspect_ratio)

    def _disable_hardware(self, error: Exception) -> None:
        self._failure_reason = f"it failed on this stream ({get_error_reason(error)})"
        self._hardware_future = None
        log.warning("%s: NVDEC is disabled, since %s", self._camera, self._failure_reason)
