"""A video's audio and subtitles: copied if the container supports them, else converted, else dropped with a note."""

from fractions import Fraction

import av
from av.stream import Stream
from av.subtitles.stream import SubtitleStream

from undome.media.recordings.audio_conversion import ConvertedAudio
from undome.media.recordings.output import FORMATS_WITH_EDIT_LIST, Muxer, can_mux_stream
from undome.media.recordings.packet_table import Track
from undome.media.recordings.reader import VideoReader

TEXT_SUBTITLE_CODECS = {"mp4": "mov_text", "mov": "mov_text", "matroska": "subrip"}
SYNC_TOLERANCE_S = 0.1


class CopiedTrack:
    lost_count = 0

    def __init__(self, muxer: Muxer, source: Stream) -> None:
        self._muxer = muxer
        self.stream = muxer.container.add_stream_from_template(source)

    def write_packet(self, packet: av.Packet) -> None:
        # Only an edit list hides audio before the start. Without one, a single packet is enough to prime the decoder.
        priming = 0 if self._muxer.format == "avi" else packet.duration or 0
        if self._muxer.format in FORMATS_WITH_EDIT_LIST or (packet.pts or 0) + priming >= 0:
            self._muxer.write_packets(self.stream, [packet])

    def flush_packets(self) -> None:
        pass


class ConvertedSubtitles:
    def __init__(self, muxer: Muxer, source: SubtitleStream) -> None:
        self._muxer = muxer
        self._source = source
        self.lost_count = 0
        stream = muxer.container.add_stream(TEXT_SUBTITLE_CODECS[muxer.format], time_base=Fraction(1, 1000))
        assert isinstance(stream, SubtitleStream)
        source.codec_context.open(strict=False)
        stream.codec_context.subtitle_header = source.codec_context.subtitle_header
        self.stream = stream

    def write_packet(self, packet: av.Packet) -> None:
        try:
            if not (text := self._source.codec_context.decode2(packet)):
                return
            converted = self.stream.codec_context.encode_subtitle(text)
        except av.FFmpegError:
            self.lost_count += 1
            return
        converted.pts = converted.dts = packet.pts
        converted.duration = packet.duration
        converted.time_base = packet.time_base
        self._muxer.write_packets(self.stream, [converted])

    def flush_packets(self) -> None:
        pass


def _can_copy_audio(format: str, source: av.AudioStream, track: Track) -> bool:
    is_pcm = source.codec_context.name.startswith("pcm_")
    has_pauses = track.longest_pause_s > SYNC_TOLERANCE_S
    # AVI times all audio by its sample count, and MOV does so for PCM. Few players support PCM in MP4.
    if format == "avi" and (has_pauses or track.times_s[0] > SYNC_TOLERANCE_S):
        return False
    if is_pcm and (format == "mp4" or (format == "mov" and has_pauses)):
        return False
    has_sample_rate = bool(source.codec_context.sample_rate)  # unknown if the audio starts long after the video
    return has_sample_rate and not track.has_format_change and can_mux_stream(format, source, track.first_packets)


def _is_text(source: SubtitleStream) -> bool:
    return bool(source.codec_context.codec.text_sub)


class SideTracks:
    def __init__(self, muxer: Muxer, reader: VideoReader) -> None:
        self.notes: list[str] = []
        self._muxer = muxer
        self._outputs: dict[Stream, CopiedTrack | ConvertedAudio | ConvertedSubtitles] = {}
        for source in reader.container.streams:
            if source is not reader.video:
                self._add_track(source, reader.packet_index.tracks.get(source.index))

    @property
    def sources(self) -> list[Stream]:
        return list(self._outputs)

    def _add_track(self, source: Stream, track: Track | None) -> None:
        if isinstance(output := self._create_output(source, track), str):
            self.notes.append(f"{_describe_stream(source)} is left out: {output}.")
            return
        if not isinstance(output, CopiedTrack):
            codec = output.stream.codec_context.name
            self.notes.append(
                f"{_describe_stream(source)} is converted to {codec}: such a file cannot hold it as it is."
            )
        output.stream.metadata.update(source.metadata)
        output.stream.disposition = source.disposition
        self._outputs[source] = output

    def _create_output(
        self, source: Stream, track: Track | None
    ) -> CopiedTrack | ConvertedAudio | ConvertedSubtitles | str:
        """Returns the output track, or the reason why there is none."""
        muxer = self._muxer
        if not isinstance(source, av.AudioStream | SubtitleStream):
            return "only one video track is cleaned" if source.type == "video" else "it is neither sound nor subtitles"
        if source.codec_context is None:
            return "there is no decoder for it"
        if track is None:
            return "it is empty"
        if isinstance(source, av.AudioStream):
            if _can_copy_audio(muxer.format, source, track):
                return CopiedTrack(muxer, source)
            return ConvertedAudio(muxer, source)
        if can_mux_stream(muxer.format, source, track.first_packets):
            return CopiedTrack(muxer, source)
        if _is_text(source) and muxer.format in TEXT_SUBTITLE_CODECS:
            return ConvertedSubtitles(muxer, source)
        can_use_mkv = _is_text(source) or can_mux_stream("matroska", source, track.first_packets)
        return f"such a file cannot hold it{'. Use .mkv to keep it' if can_use_mkv else ''}"

    def write_packet(self, packet: av.Packet) -> None:
        assert packet.stream is not None
        self._outputs[packet.stream].write_packet(packet)

    def flush_packets(self) -> None:
        for source, output in self._outputs.items():
            output.flush_packets()
            if output.lost_count:
                self.notes.append(f"{output.lost_count} damaged packets of {_describe_stream(source)} are left out.")


def _describe_stream(source: Stream) -> str:
    codec = f"{source.codec_context.name} " if source.codec_context else ""
    return f"track {source.index} ({codec}{source.type})"
