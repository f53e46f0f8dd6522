"""The measured format of a published stream, which an ONVIF profile must report."""

from collections import deque

from undome.media.packets import TICKS_PER_S, EncodedPacket
from undome.relay.spec import StreamFormat
from undome.relay.tracks import EncodedTrack, TrackLayout

MIN_FRAMES = 4
MAX_FRAMES = 300
GOP_COUNT = 5  # the longest is reported, since a switch truncates a GOP
MIN_SPAN_S = 1.0  # over a shorter span, a key frame would dominate the bit rate


class FormatMeter:
    """Uses the frames' timestamps, so load on the host or the network does not affect the result."""

    def __init__(self) -> None:
        self._frames: deque[tuple[int, int]] = deque(maxlen=MAX_FRAMES)  # ticks and bytes
        self._gop_lengths: deque[int] = deque([0], maxlen=GOP_COUNT)

    def add_packet(self, packet: EncodedPacket) -> None:
        self._frames.append((packet.ticks, len(packet.data)))
        if packet.is_keyframe:
            self._gop_lengths.append(0)
        self._gop_lengths[-1] += 1

    def measure_format(self, layout: TrackLayout) -> StreamFormat | None:
        if len(self._frames) < MIN_FRAMES or not isinstance(layout.video, EncodedTrack):
            return None
        if (span_s := (self._frames[-1][0] - self._frames[0][0]) / TICKS_PER_S) < MIN_SPAN_S:
            return None
        fps = (len(self._frames) - 1) / span_s
        bitrate = sum(size for _, size in self._frames) * 8 * fps / len(self._frames)
        gop_length = max(self._gop_lengths)
        return StreamFormat(
            layout.video.codec,
            layout.video.size,
            fps,
            bitrate,
            gop_length,
            layout.audio.audio if layout.audio else None,
        )
