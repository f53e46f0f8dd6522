"""The output's video track: a stream copy of the input, or its frames transcoded."""

import math
from dataclasses import replace

import av
import numpy as np
from av.bitstream import BitStreamFilterContext

from undome.config.schema import Encoding
from undome.media import encoding
from undome.media.frames import Frame
from undome.media.marking import insert_mark
from undome.media.recordings.output import (
    FORMATS_WITH_DISPLAY_MATRIX,
    FORMATS_WITH_EDIT_LIST,
    Muxer,
    can_mux_stream,
    choose_video_time_base,
)
from undome.media.recordings.reader import VideoReader
from undome.media.recordings.video_format import FIELD_ORDERS, build_filter_graph, get_pixel_aspect, pad_frame

AVCC_VERSION = b"\1"  # H.264 framed as in MP4. Of the muxers that need start codes, only AVI's does not add them
MAX_HIDDEN_END_S = 0.25  # a recorder's last frame or two. More than that was trimmed deliberately


def get_transcode_reason(reader: VideoReader, format: str) -> str | None:
    """Returns why a stream copy would display differently from the input, or None."""
    packet_index = reader.packet_index
    video = reader.video
    codec = video.codec_context.name
    track = packet_index.video
    is_trimmed = packet_index.is_hidden[0] and format not in FORMATS_WITH_EDIT_LIST
    if is_trimmed or packet_index.is_hidden[packet_index.first_frame_index :][::-1].cumprod().sum() > max(
        2, MAX_HIDDEN_END_S * packet_index.fps
    ):
        return "a copy would show frames that were trimmed off"
    if len(packet_index.formats) > 1 or track.has_format_change:
        return "its size or form changes"
    if packet_index.formats[0].matrix and format not in FORMATS_WITH_DISPLAY_MATRIX:
        return "such a file cannot say which way up it is"
    coded_aspect = packet_index.formats[0].coded_aspect or 1
    if (get_pixel_aspect(video) or 1) != coded_aspect and format not in FORMATS_WITH_EDIT_LIST:
        return "such a file cannot hold the shape of its pixels"
    if format == "avi" and (np.diff(track.pts) < 0).any():
        return "such a file cannot time B-frames"
    if (
        codec == "h264"
        or (codec == "hevc" and format != "avi")
        or can_mux_stream(format, video, track.first_packets[:1])
    ):
        return None
    return f"such a file cannot hold {codec}"


class CopiedVideo:
    def __init__(self, muxer: Muxer, reader: VideoReader) -> None:
        source = reader.video
        packet_index = reader.packet_index
        self._muxer = muxer
        self.stream = muxer.container.add_stream_from_template(source, opaque=True)
        self.stream.time_base = choose_video_time_base(muxer.format, packet_index)
        output_codec = self.stream.codec_context
        if aspect := get_pixel_aspect(source):
            output_codec.sample_aspect_ratio = aspect
        if (
            output_codec.name == "hevc"
            and muxer.format in FORMATS_WITH_EDIT_LIST
            and source.codec_context.codec_tag == "hvc1"
        ):
            output_codec.codec_tag = "hvc1"  # Apple's players accept no other tag
        self._bitstream_filter = None
        if (
            muxer.format == "avi"
            and output_codec.name == "h264"
            and (output_codec.extradata or b"").startswith(AVCC_VERSION)
        ):
            self._bitstream_filter = BitStreamFilterContext("h264_mp4toannexb", source)
            output_codec.extradata = None
        self.skipped_count = self._remaining_skips = packet_index.first_keyframe_index

    def write_packet(self, packet: av.Packet) -> None:
        if self._remaining_skips:
            self._remaining_skips -= 1
            return
        time_base = packet.time_base
        for filtered in self._bitstream_filter.filter(packet) if self._bitstream_filter else [packet]:
            filtered.time_base = time_base
            self._muxer.write_packets(self.stream, [filtered])


class EncodedVideo:
    """Encodes at the input's largest size, so that no segment of a concatenated recording loses detail."""

    def __init__(self, muxer: Muxer, reader: VideoReader, settings: Encoding, mark: str) -> None:
        packet_index = reader.packet_index
        self._muxer = muxer
        self._time_base = packet_index.video.time_base
        self._mark = mark
        self._format = video_format = replace(
            max(packet_index.formats, key=lambda candidate: math.prod(candidate.size)),
            matrix=packet_index.formats[0].matrix,
        )
        self._applies_orientation = muxer.format not in FORMATS_WITH_DISPLAY_MATRIX
        self._field_order = video_format.oriented_field_order if self._applies_orientation else video_format.field_order
        order = np.argsort(packet_index.video.pts)
        self._times = packet_index.video.pts[order]
        self._durations = packet_index.video.duration[order]
        stream = muxer.container.add_stream(encoding.SOFTWARE[settings.codec], packet_index.fps)
        assert isinstance(stream, av.VideoStream)
        self.stream = stream
        encoder = stream.codec_context
        reference_frame = self._conform_frame(video_format.reference_frame)
        self.pixel_count = math.prod(video_format.size)
        encoding.configure_encoder(encoder, settings, reference_frame, float(packet_index.fps), live=False)
        encoder.time_base = self._time_base
        stream.time_base = choose_video_time_base(muxer.format, packet_index)
        if muxer.format == "avi":  # AVI has no PTS for B-frames
            encoder.max_b_frames = 0
        if video_format.matrix and not self._applies_orientation:
            stream.set_display_matrix(video_format.matrix)
        self._interlacer = None
        if self._field_order:
            encoder.flags |= av.codec.context.Flags.interlaced_dct | av.codec.context.Flags.interlaced_me
            encoder.field_order = next(
                value for value, field_order in FIELD_ORDERS.items() if field_order is self._field_order
            )
            self._interlacer = build_filter_graph(
                reference_frame.to_encoder_frame(0, self._time_base), "setfield", self._field_order
            )

    def _conform_frame(self, frame: Frame) -> Frame:
        frame = self._format.fit_frame(frame)
        frame = self._format.orient_frame(frame) if self._applies_orientation else frame
        columns, rows = frame.yuv.size
        return pad_frame(frame, columns, rows + rows % 4) if self._field_order else frame  # each field needs even rows

    def write_frame(self, frame: Frame, pts: int) -> None:
        native = self._conform_frame(frame).to_encoder_frame(pts, self._time_base)
        if self._interlacer:
            self._interlacer.vpush(native)
            native = self._interlacer.vpull()
            native.pts = pts
            native.time_base = self._time_base
        self._write_packets(self.stream.encode(native))

    def flush_packets(self) -> None:
        self._write_packets(self.stream.encode(None))

    def _write_packets(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            if packet.is_keyframe and self._muxer.format == "mpegts":  # MPEG-TS has no comment tag
                packet = self._mark_keyframe(packet)
            packet.duration = int(self._durations.take(np.searchsorted(self._times, packet.pts or 0), mode="clip"))
            self._muxer.write_packets(self.stream, [packet])

    def _mark_keyframe(self, keyframe: av.Packet) -> av.Packet:
        packet = av.Packet(insert_mark(bytes(keyframe), self.stream.codec_context.codec.canonical_name, self._mark))
        packet.pts = keyframe.pts
        packet.dts = keyframe.dts
        packet.time_base = keyframe.time_base
        packet.is_keyframe = True
        return packet
