"""One connection to a camera."""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import av

from undome.config.address import RtspAddress
from undome.media import nal
from undome.media.packets import TICKS_PER_S, CodecParameters, EncodedPacket
from undome.media.timing import Timeline
from undome.relay.camera_errors import CameraError, format_timeout_message, translate_error
from undome.relay.spec import READ_TIMEOUT_S
from undome.relay.timeouts import AdaptiveTimeout
from undome.relay.tracks import CopiedTrack

log = logging.getLogger(__name__)

# FFmpeg would otherwise probe the stream for two or three seconds.
SHORT_PROBE_OPTIONS = {"probesize": "32", "analyzeduration": "1", "fpsprobesize": "0"}
RTP_AUDIO_CODECS = {
    "aac",
    "pcm_mulaw",
    "pcm_alaw",
    "g726",
    "g726le",
    "g722",
    "opus",
    "pcm_s16be",
    "mp2",
    "mp3",
    "mp3float",
}
MICROPHONE_TIMEOUT_S = 1.5  # to find which of several audio tracks is the microphone


def _is_copyable(audio: av.AudioStream) -> bool:
    codec = audio.codec_context
    return bool(
        codec and codec.name in RTP_AUDIO_CODECS and codec.sample_rate and (codec.name != "aac" or codec.extradata)
    )


class CameraConnection:
    """One thread must open, read and close it: closing during a read can crash the process."""

    def __init__(
        self,
        name: str,
        address: RtspAddress,
        transport: str,
        read_timeout_s: float = READ_TIMEOUT_S,
        timeouts: AdaptiveTimeout | None = None,
    ) -> None:
        """`timeouts` carries the camera's measured timing from one connection to the next."""
        self._error_context = name, address, transport
        self._timeouts = timeouts or AdaptiveTimeout(read_timeout_s)
        self._container = self._open_container(address, transport)
        video = next((stream for stream in self._container.streams.video if stream.codec_context), None)
        if video is None:
            self._container.close()
            raise CameraError(f"the stream has no video that can be decoded. Check cameras.{name}.url.")
        self._video = video
        audio_streams = list(filter(_is_copyable, self._container.streams.audio))
        if self._container.streams.audio and not audio_streams:
            log.warning("%s: its audio cannot be passed on. Set the camera to AAC or G.711", name)
        self.codec = CodecParameters(video.codec_context.name, video.codec_context.extradata)
        self._packets: Iterator[av.Packet] = self._demux_packets(audio_streams)
        try:
            self._audio = (
                self._find_microphone(audio_streams) if len(audio_streams) > 1 else next(iter(audio_streams), None)
            )
        except CameraError:
            self.__exit__()
            raise
        self.video_track = CopiedTrack.from_stream(video)
        self.audio_track = CopiedTrack.from_stream(self._audio) if self._audio else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._packets = iter(())  # break the reference cycle, or cleanup would wait for the garbage collector
        with suppress(av.FFmpegError):
            self._container.close()

    def _open_container(self, address: RtspAddress, transport: str) -> av.container.InputContainer:
        options = {"rtsp_transport": transport, "allowed_media_types": "video+audio", **SHORT_PROBE_OPTIONS}
        open_timeout_s = self._timeouts.open_timeout_s
        timeouts_s = open_timeout_s, self._timeouts.read_timeout_s
        started_s = time.monotonic()
        try:
            container = av.open(address.url, format="rtsp", container_options=options, timeout=timeouts_s)
        except av.FFmpegError as error:
            if time.monotonic() - started_s < open_timeout_s:
                raise translate_error(error, *self._error_context) from None
            self._timeouts.record_open_timeout()  # FFmpeg may report a timeout as any error
            raise CameraError(format_timeout_message(*self._error_context)) from None
        if (duration_s := time.monotonic() - started_s) < open_timeout_s:
            self._timeouts.record_open(duration_s)
        else:
            self._timeouts.record_open_timeout()
        return container

    def _find_microphone(self, audio_streams: list[av.AudioStream]) -> av.AudioStream:
        """Returns the first stream that sends a packet. A talkback track is listed like any other."""
        buffered_packets = []
        deadline_s = time.monotonic() + MICROPHONE_TIMEOUT_S
        for packet in self._packets:
            buffered_packets.append(packet)
            if packet.stream is not self._video or time.monotonic() > deadline_s:
                break
        self._packets = itertools.chain(buffered_packets, self._packets)
        return next((stream for stream in audio_streams if stream is buffered_packets[-1].stream), audio_streams[0])

    def _demux_packets(self, audio_streams: list[av.AudioStream]) -> Iterator[av.Packet]:
        """Yields packets until a CameraError. Only video packets reset the read timeout."""
        read_timeout_s = self._timeouts.read_timeout_s
        frame_count = 0
        started_s = last_video_s = time.monotonic()
        try:
            for packet in self._container.demux(self._video, *audio_streams):
                is_audio = packet.stream is not self._video
                # A read that times out first returns the frame that the parser buffered, and raises no error.
                if time.monotonic() - last_video_s > read_timeout_s:
                    raise CameraError(
                        "the camera sends audio but no video."
                        if is_audio
                        else format_timeout_message(*self._error_context)
                    )
                if not is_audio:
                    last_video_s = time.monotonic()
                    frame_count += 1
                if packet.size:
                    yield packet
        except av.FFmpegError as error:
            raise translate_error(error, *self._error_context) from None
        finally:
            self._timeouts.record_close(
                frame_count, last_video_s - started_s, time.monotonic() - last_video_s >= read_timeout_s
            )
        raise CameraError("the camera closed the connection. Reconnecting.")

    def read_packets(self) -> Iterator[tuple[av.Packet, bool]]:
        """Yields each packet and whether it is audio, until a CameraError."""
        has_keyframes = self.codec.name != "h264"
        intra_frame_count = 0
        for packet in self._packets:
            if packet.stream is not self._video:
                if packet.stream is self._audio:
                    yield packet, True
                continue
            has_keyframes |= packet.is_keyframe
            # Some cameras never send an IDR or a recovery point. Treat their I-frames as key frames, from the second.
            if not has_keyframes and nal.Head.parse(bytes(packet), "h264").slice_type == nal.H264_I_SLICE:
                packet.is_keyframe = intra_frame_count > 0
                intra_frame_count += 1
            yield packet, False


def timestamp_packet(packet: av.Packet, is_audio: bool, timeline: Timeline) -> EncodedPacket:
    """Maps the PTS of a packet that has just arrived to `timeline`."""
    now_s = time.monotonic()
    time_base = packet.time_base
    camera_s = None if packet.pts is None else packet.pts * time_base.numerator / time_base.denominator
    time_s = (
        timeline.map_audio_time(camera_s, now_s)
        if is_audio
        else timeline.map_video_time(camera_s, now_s, packet.is_keyframe)
    )
    return EncodedPacket(bytes(packet), round(time_s * TICKS_PER_S), packet.is_keyframe, now_s, is_audio)
