"""The pure rules of passthrough."""

from itertools import pairwise

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig import clips
from undome.media import nal
from undome.media.packets import TICKS_PER_S, CodecParameters, EncodedPacket
from undome.relay import gop_buffer
from undome.relay.inspection import FrameFormat, InspectedPacket, PacketInspector
from undome.relay.messages import MAIN, EncoderOutput
from undome.relay.passthrough_policy import PassthroughPolicy
from undome.relay.spec import RelayReport, StreamLimits
from undome.relay.switch import StreamSwitch
from undome.relay.tracks import EncodedTrack
from undome.relay.traffic import TrafficMeter

TRACK = EncodedTrack("h264", (640, 360))
FRAME_TICKS = TICKS_PER_S // 10


def make_packet(index, gop=10, size=100):
    return EncodedPacket(bytes(size), index * FRAME_TICKS, index % gop == 0, index / 10)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 25)), max_size=12), st.integers(0, 12), st.integers(1, 20))
def test_every_frame_is_published_once_and_each_source_starts_at_an_idr(glare_intervals, delay, gop):
    published = []
    in_flight = []
    encoder_segment = None
    switch = StreamSwitch(lambda _, packet: published.append(packet))
    has_glare = [is_glare for is_glare, frame_count in glare_intervals for _ in range(frame_count)] + [False] * (
        gop + delay + 1
    )
    for index, glare in enumerate(has_glare):
        packet = make_packet(index, gop)
        switch.offer_packet(TRACK, packet, packet.is_keyframe, glare)
        if switch.segment is not None:
            encoded_packet = packet._replace(data=b"encoded", is_keyframe=switch.segment != encoder_segment)
            in_flight.append((index + delay, EncoderOutput(MAIN, "h264", TRACK.size, encoded_packet, switch.segment)))
        encoder_segment = switch.segment
        while in_flight and in_flight[0][0] <= index:
            switch.accept_encoder_output(in_flight.pop(0)[1])
    assert [packet.ticks for packet in published] == [index * FRAME_TICKS for index in range(len(has_glare))]
    first_packets = [
        current
        for previous, current in zip([None, *published], published, strict=False)
        if not previous or previous.data != current.data
    ]
    assert all(packet.is_keyframe for packet in first_packets)
    assert switch.switch_count == len(first_packets) - 1
    assert not switch.dropped_count


def test_an_encoder_that_never_finishes_is_not_waited_for_and_its_late_frames_are_dropped():
    published = []
    switch = StreamSwitch(lambda _, packet: published.append(packet.ticks // FRAME_TICKS))
    segment = switch.assign_to_encoder(make_packet(9).ticks)
    for index in range(10, 40):
        switch.offer_packet(TRACK, make_packet(index), index % 10 == 0, False)
    switch.accept_encoder_output(EncoderOutput(MAIN, "h264", TRACK.size, make_packet(9), segment))
    assert published == list(range(10, 40))
    assert switch.dropped_count == 1


def test_a_new_worker_resumes_after_the_last_published_frame():
    switch = StreamSwitch(lambda *_: None)
    segment = [switch.assign_to_encoder(make_packet(index).ticks) for index in range(8)][-1]
    switch.accept_encoder_output(EncoderOutput(MAIN, "h264", TRACK.size, make_packet(3), segment))
    switch.reset_encoder()
    assert switch.segment == make_packet(3).ticks


def collect_samples(gop, frame_count=450):
    buffer = gop_buffer.GopBuffer()
    samples = []
    for index in range(frame_count):
        buffer.add_packet(make_packet(index, gop))
        if buffer.is_sample_due:
            samples.append([packet.ticks // FRAME_TICKS for packet in buffer.read_packets()])
    return samples


@pytest.mark.parametrize(("gop", "interval"), [(1, 7), (10, 10), (40, 40)])
def test_only_key_frames_are_sampled(gop, interval):
    samples = collect_samples(gop)[2:]
    assert all(len(sample) == 1 and sample[0] % gop == 0 for sample in samples)
    assert all(interval <= current[0] - previous[0] <= interval + 1 for previous, current in pairwise(samples))


def test_with_a_smart_codec_inter_frames_are_decoded_in_batches():
    samples = collect_samples(200)
    assert max(current[-1] - previous[-1] for previous, current in pairwise(samples)) <= 29
    assert all(current[0] == previous[-1] + 1 or current[0] % 200 == 0 for previous, current in pairwise(samples))


@pytest.mark.parametrize("is_read", [True, False])
def test_the_gop_buffer_is_bounded_and_has_no_gaps(monkeypatch, is_read):
    monkeypatch.setattr(gop_buffer, "MAX_BYTES", 1000)
    buffer = gop_buffer.GopBuffer()
    samples = []
    for index in range(95):
        buffer.add_packet(make_packet(index, gop=100))
        samples += buffer.read_packets() if is_read and buffer.is_flush_due else []
    remaining = buffer.read_packets()
    assert len(remaining) <= 10
    assert [packet.ticks // FRAME_TICKS for packet in samples + remaining] == list(range(95 * is_read))
    buffer.rewind()
    assert not buffer.read_packets()
    buffer.add_packet(make_packet(100))
    assert buffer.read_packets() == [make_packet(100)]


def get_transcode_reasons(limits, codec="h264", gop=10, frame_format=FrameFormat((640, 360), True, False), is_idr=True):  # noqa: B008
    policy = PassthroughPolicy(limits)
    policy.start_connection(codec)
    packets = [make_packet(index, gop, size=12_500) for index in range(300)]  # 1 Mbit/s at 10 frames a second
    return [
        policy.get_transcode_reason(InspectedPacket(packet, frame_format, packet.is_keyframe and is_idr))
        for packet in packets
    ]


@pytest.mark.parametrize(
    ("limits", "stream", "expected_reason"),
    [
        (StreamLimits(passthrough=False), {}, "passthrough is off"),
        (StreamLimits(), {"codec": "hevc"}, "sends H.265, and encoder.codec is h264"),
        (StreamLimits(codec="h265"), {}, "sends H.264"),
        (StreamLimits(codec="camera"), {"codec": "mjpeg"}, "sends mjpeg"),
        (StreamLimits(height=240), {}, "encoder.height"),
        (StreamLimits(fps=5), {}, "encoder.fps"),
        (StreamLimits(bitrate=800_000), {}, "encoder.bitrate"),
        (StreamLimits(bitrate=800_000), {"gop": 1000}, "encoder.bitrate"),
        (StreamLimits(keyframe_s=2), {"gop": 1000}, "encoder.keyframe_s"),
        (StreamLimits(), {"frame_format": FrameFormat((640, 360), False, False)}, "8-bit 4:2:0"),
        (StreamLimits(), {"is_idr": False}, "not IDR"),
    ],
)
def test_a_stream_that_violates_a_limit_is_always_transcoded(limits, stream, expected_reason):
    reasons = get_transcode_reasons(limits, **stream)
    assert all(reasons)
    assert expected_reason in reasons[-1]


def test_a_stream_within_the_limits_passes_through_immediately_or_once_measured():
    assert not any(
        get_transcode_reasons(StreamLimits(), gop=200)
        + get_transcode_reasons(StreamLimits(codec="camera", height=360), codec="hevc")
    )
    reasons = get_transcode_reasons(StreamLimits(bitrate=1_000_000, fps=10, keyframe_s=1))
    assert all(reasons[:40])
    assert not any(reasons[40:])


def inspect_file(path, extradata=None, edit=lambda data: data):
    with av.open(path) as container:
        inspector = PacketInspector(CodecParameters(container.streams[0].codec_context.name, extradata))
        packets = [packet for packet in container.demux() if packet.size]
        return [
            inspector.inspect_packet(EncodedPacket(edit(bytes(packet)), packet.pts, packet.is_keyframe, 0))
            for packet in packets
        ]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_b_frames_open_gops_and_high_bit_depth_are_detected(tmp_path, codec):
    def inspect_encoding(**encoding_options):
        return inspect_file(clips.write_video(tmp_path / "in.ts", clips.render_images(1.2), codec, **encoding_options))

    baseline = inspect_encoding()
    assert [result.is_idr for result in baseline] == [True] + [False] * 9 + [True, False]
    assert baseline[0].frame_format == (clips.SIZE, True, False)
    assert not any(result.is_b_frame for result in baseline)
    assert any(result.is_b_frame for result in inspect_encoding(options={"bf": "3"}))
    assert not inspect_encoding(pix_fmt="yuv420p10le")[0].frame_format.is_standard
    open_gop_options = {
        "libx264": {"x264-params": "open-gop=1"},
        "libx265": {"x265-params": "log-level=none:open-gop=1"},
    }
    open_gop = inspect_encoding(options={"bf": "1", **open_gop_options[codec]})
    assert [result.is_idr for result in open_gop if result.packet.is_keyframe] == [True, False]


@pytest.mark.parametrize(("encoder", "codec"), [("libx264", "h264"), ("libx265", "hevc")])
def test_parameter_sets_from_the_sdp_are_inserted_into_every_key_frame(tmp_path, encoder, codec):
    path = clips.write_video(tmp_path / "in.ts", codec=encoder)
    parameter_set_types = nal.SYNTAX[codec].parameter_sets

    def filter_units(data, is_parameter_set):
        return b"".join(
            b"\0\0\1" + unit
            for unit_type, unit in nal.Head.parse(data, codec).units
            if (unit_type in parameter_set_types) == is_parameter_set
        )

    original = inspect_file(path)
    assert [result.packet.data for result in original] == [data for _, data in clips.read_packets(path)]
    stripped = inspect_file(
        path,
        filter_units(original[0].packet.data, True),
        lambda data: filter_units(data, False) + data[nal.Head.parse(data, codec).slice_offset :],
    )
    decoder = av.CodecContext.create(codec, "r")
    packets = [av.Packet(result.packet.data) for result in stripped[10:]]
    assert len([frame for packet in (*packets, None) for frame in decoder.decode(packet)]) == 10


@given(st.lists(st.binary(max_size=8)), st.sampled_from(list(nal.SYNTAX)))
def test_the_parser_accepts_arbitrary_bytes(nal_units, codec):
    data = b"\0\0\1".join(nal_units)
    header = nal.Head.parse(data, codec)
    parameter_sets = nal.ParameterSets(codec, data)
    assert parameter_sets.insert_in_band(data, header).endswith(data[header.slice_offset :])


def test_daily_traffic_covers_the_last_day():
    traffic = TrafficMeter()
    report = RelayReport()
    for minute in range(3 * 1440):
        report.bytes_out += 1000 if minute < 1440 else 10
        traffic.update_rates(report, minute * 60)
        if minute == 100:
            assert report.daily_bytes_out == pytest.approx(1440 * 1000)
    assert report.daily_bytes_out == pytest.approx(1440 * 10)
