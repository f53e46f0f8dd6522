"""Transcodes audio that the output container does not support, in sync with the video."""

from fractions import Fraction

import av
import numpy as np

from undome.media.recordings.output import Muxer

DEFAULT_SAMPLE_RATE = 48_000
MAX_LOSSLESS_RATE = 16_000
BITS_PER_SAMPLE = 4  # twice AAC's typical rate, since this is a second lossy encoding
MAX_CHANNEL_BIT_RATE = 128_000
MAX_DRIFT_S = 0.08  # from the timestamps. Smaller deviations are timestamp jitter
AAC_OPTIONS = {"aac_coder": "fast"}  # the other coders hang on some signals, such as a beep in silence
LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1"}


class ConvertedAudio:
    """Encodes AAC, or PCM where that is small. AVI has no timestamps, so there every pause is written as silence."""

    def __init__(self, muxer: Muxer, source: av.AudioStream) -> None:
        self._muxer = muxer
        self._source = source
        self.lost_count = 0
        self._has_timestamps = muxer.format != "avi"
        rate = source.codec_context.sample_rate or DEFAULT_SAMPLE_RATE
        is_lossless = muxer.format == "avi" or (muxer.format == "matroska" and rate <= MAX_LOSSLESS_RATE)
        codec = av.Codec("pcm_s16le" if is_lossless else "aac", "w")
        self._rate = rate if rate in (codec.audio_rates or [rate]) else DEFAULT_SAMPLE_RATE
        self._layout = av.AudioLayout(LAYOUTS.get(source.codec_context.channels, "stereo"))
        stream = muxer.container.add_stream(codec.name, self._rate, layout=self._layout)
        assert isinstance(stream, av.AudioStream)
        stream.codec_context.bit_rate = (
            min(BITS_PER_SAMPLE * self._rate, MAX_CHANNEL_BIT_RATE) * self._layout.nb_channels
        )
        stream.codec_context.options.update({} if is_lossless else AAC_OPTIONS)
        self.stream = stream
        self._resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
        self._next_pts = 0  # in samples
        self._sample_count = 0

    def write_packet(self, packet: av.Packet) -> None:
        target_pts = round((packet.pts or 0) * float(packet.time_base) * self._rate)
        try:
            frames = self._source.decode(packet)
        except av.FFmpegError:
            self.lost_count += 1
            return
        if not frames:
            return
        if self._has_timestamps and not self._sample_count:
            self._next_pts = max(0, target_pts)
        if target_pts > self._next_pts + MAX_DRIFT_S * self._rate:
            self._fill_gap(target_pts)
        # Audio with more samples than its timestamps span would drift ever further behind the video.
        excess_samples = (
            self._next_pts - target_pts if self._next_pts - target_pts > 2 * MAX_DRIFT_S * self._rate else 0
        )
        for frame in frames:
            audio_format = frame.format.name, frame.layout.name, frame.sample_rate
            if audio_format not in self._resamplers:
                self._resamplers[audio_format] = av.AudioResampler("fltp", self._layout, self._rate)
            frame.pts = None
            for resampled in self._resamplers[audio_format].resample(frame):
                self._encode_samples(resampled.to_ndarray()[:, excess_samples:])
                excess_samples = max(0, excess_samples - resampled.samples)

    def _fill_gap(self, target_pts: int) -> None:
        gap_samples = target_pts - self._next_pts
        frame_size = self.stream.codec_context.frame_size or 1
        if self._has_timestamps and gap_samples > self._rate:  # only enough that no encoder frame spans the gap
            gap_samples = -self._sample_count % frame_size + 2 * frame_size
            self._encode_silence(gap_samples - frame_size)
            self._next_pts = target_pts - frame_size
            gap_samples = frame_size
        self._encode_silence(gap_samples)

    def _encode_silence(self, sample_count: int) -> None:
        for offset in range(0, sample_count, self._rate):
            self._encode_samples(
                np.zeros((self._layout.nb_channels, min(self._rate, sample_count - offset)), np.float32)
            )

    def _encode_samples(self, samples: np.ndarray) -> None:
        if not samples.size:
            return
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout.name)
        frame.sample_rate = self._rate
        frame.pts = self._next_pts
        frame.time_base = Fraction(1, self._rate)
        self._next_pts = self._next_pts + frame.samples
        self._sample_count = self._sample_count + frame.samples
        self._muxer.write_packets(self.stream, self.stream.encode(frame))

    def flush_packets(self) -> None:
        self._muxer.write_packets(self.stream, self.stream.encode(None))
