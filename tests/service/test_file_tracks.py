"""A cleaned file keeps its input's video, audio and subtitles, and reports what it could not keep."""

import itertools
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest

from rig import clips
from rig.recordings import (
    FPS,
    MARK,
    clean_recording,
    concatenate_files,
    draw_number,
    find_beeps,
    read_frames,
    read_number,
    write_dav,
    write_recording,
)
from undome.errors import UndomeError
from undome.media.recordings import packet_index, probing

TARGETS = ["out.mp4", "out.mov", "out.mkv", "out.ts", "out.avi"]
copied_and_encoded = pytest.mark.parametrize("passthrough", [True, False], ids=["copied", "encoded"])


def get_codec_names(path):
    with av.open(str(path)) as container:
        return [stream.codec_context and stream.codec_context.codec.canonical_name for stream in container.streams]


def apply_filters(frame, *filters):
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    graph.link_nodes(source, *(graph.add(*arguments) for arguments in filters), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "audio_codec"), [("in.mov", "pcm_alaw"), ("in.avi", "g726"), ("in.ts", "aac")])
def test_audio_is_copied_or_converted_and_stays_in_sync(tmp_path, name, audio_codec, target):
    source = write_recording(tmp_path / name, audio_codec=audio_codec, beeps_s=[0.5, 1.5])
    notes = clean_recording(source, tmp_path / target).notes
    is_copied = get_codec_names(tmp_path / target) == get_codec_names(source)
    assert find_beeps(tmp_path / target) == pytest.approx(read_frames(tmp_path / target)[1][[5, 15]], abs=0.05)
    assert ["converted" in note for note in notes] == ([] if is_copied else [True])
    assert is_copied or not (target[-3:] == name[-3:] or (audio_codec == "aac" and target != "out.avi"))


@pytest.mark.parametrize("target", TARGETS)
def test_g711_with_pauses_stays_in_sync(tmp_path, target):
    times = np.r_[0:0.95:0.1, 20:20.95:0.1]
    intervals_s = [(0, 1), (20, 21)]
    source = write_recording(
        tmp_path / "in.nut", times=times, audio_codec="pcm_mulaw", audio_intervals_s=intervals_s, beeps_s=[0.5, 20]
    )
    clean_recording(source, tmp_path / target)
    assert find_beeps(tmp_path / target) == pytest.approx(read_frames(tmp_path / target)[1][[5, 10]], abs=0.02)


def make_subtitle_hook(codec, data):
    def add_subtitle(container, _):
        packet = av.Packet(data)
        packet.stream = container.add_mux_stream(codec)
        packet.time_base = Fraction(1, 1000)
        packet.pts = 500
        packet.dts = 500
        packet.duration = 700
        return [packet]

    return add_subtitle


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "codec", "data"), [("in.mkv", "subrip", b"Gate"), ("in.mp4", "mov_text", b"\0\4Gate")]
)
def test_subtitles_are_kept_or_the_advice_is_to_use_a_file_that_keeps_them(tmp_path, name, codec, data, target):
    notes = clean_recording(
        write_recording(tmp_path / name, prepare=make_subtitle_hook(codec, data)), tmp_path / target
    ).notes
    with av.open(tmp_path / target) as container:
        if target in ("out.ts", "out.avi"):
            assert len(container.streams) == 1
            assert "left out" in notes[0]
            assert "Use .mkv" in notes[0]
            return
        (packet,) = (packet for packet in container.demux(subtitles=0) if b"Gate" in bytes(packet))
        assert (packet.pts * packet.time_base, packet.duration * packet.time_base) == pytest.approx((0.5, 0.7))


@copied_and_encoded
def test_tracks_that_cannot_be_kept_each_get_a_note(tmp_path, passthrough):
    def add_second_video(container, _):
        stream = container.add_stream("mjpeg", FPS, width=16, height=16, pix_fmt="yuvj420p")
        return stream.encode(av.VideoFrame(16, 16, "yuvj420p"))

    source = write_recording(tmp_path / "in.mov", audio_codec="pcm_alaw", prepare=add_second_video)
    source.write_bytes(source.read_bytes().replace(b"alaw", b"zzzz"))
    notes = clean_recording(source, tmp_path / "out.mp4", passthrough).notes
    assert notes == [
        "track 1 (audio) is left out: there is no decoder for it.",
        "track 2 (mjpeg video) is left out: only one video track is cleaned.",
    ]
    assert get_codec_names(tmp_path / "out.mp4") == ["h264"]
    assert read_frames(tmp_path / "out.mp4")[0] == list(range(20))


def render_first_frame(path):
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
        image = frame.to_ndarray(format="gray")
        side_data = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d, *_ = np.rint(np.frombuffer(bytes(side_data), np.int32) / 65536) if side_data else (1, 0, 0, 0, 1)
    y, x = np.indices(image.shape)
    rows, columns = ((axis - axis.min()).astype(int) for axis in (b * x + d * y, a * x + c * y))
    displayed = np.zeros((rows.max() + 1, columns.max() + 1))
    displayed[rows, columns] = image
    return displayed


@pytest.mark.parametrize(("degrees", "is_mirrored"), list(itertools.product([0, 90, 180, 270], [False, True])))
def test_every_orientation_displays_like_the_input(tmp_path, degrees, is_mirrored):
    source = write_recording(
        tmp_path / "in.mp4", 3, prepare=lambda _, video: video.set_display_rotation(degrees, is_mirrored)
    )
    for target, passthrough in itertools.product(["out.mp4", "out.mkv", "out.ts"], [True, False]):
        clean_recording(source, tmp_path / target, passthrough)
        assert abs(render_first_frame(tmp_path / target) - render_first_frame(source)).mean() < 3, (target, passthrough)


@copied_and_encoded
@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize(("codec", "rows", "target"), [("libx264", 48, "out.mp4"), ("mpeg2video", 50, "out.mkv")])
def test_interlaced_video_keeps_its_field_order(tmp_path, codec, rows, target, order, passthrough):
    with av.open(tmp_path / "in.ts", "w") as container:
        video = container.add_stream(codec, 25, width=64, height=rows, options={"flags": "+ildct+ilme"})
        for number in range(8):
            frame = av.VideoFrame.from_ndarray(draw_number(number, (64, rows)), "rgb24").reformat(format="yuv420p")
            frame = apply_filters(frame, ("setfield", order))
            frame.pts = number
            frame.time_base = Fraction(1, 25)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    assert clean_recording(tmp_path / "in.ts", tmp_path / target, passthrough).is_copied == passthrough
    with av.open(tmp_path / target) as container:
        frames = list(container.decode())
    select_filter = "select", f"eq(interlace_type,{'TOPFIRST' if order == 'tff' else 'BOTTOMFIRST'})"
    lumas = [apply_filters(frame, select_filter).to_ndarray()[: frame.height] for frame in frames]
    assert [read_number(np.dstack([luma] * 3)) for luma in lumas] == list(range(8))


@copied_and_encoded
@pytest.mark.parametrize("target", ["out.mp4", "out.mkv", "out.ts"])
@pytest.mark.parametrize("is_in_bitstream", [True, False])
def test_the_pixel_aspect_ratio_is_preserved(tmp_path, is_in_bitstream, target, passthrough):
    source = write_recording(
        tmp_path / "in.mp4",
        3,
        prepare=lambda _, video: setattr(video.codec_context, "sample_aspect_ratio", Fraction(2)),
    )
    if not is_in_bitstream:
        source.write_bytes(source.read_bytes().replace(b"pasp\0\0\0\2", b"pasp\0\0\0\3"))
    clean_recording(source, tmp_path / target, passthrough)
    with av.open(tmp_path / target) as container:
        assert container.streams.video[0].sample_aspect_ratio == (2 if is_in_bitstream else 3)


def test_a_concatenated_file_uses_its_largest_size_and_no_segment_is_stretched(tmp_path):
    sizes = (64, 48), (128, 96), (64, 96)
    parts = [write_recording(tmp_path / f"{part}.ts", 10, 10 * part, size=size) for part, size in enumerate(sizes)]
    outcome = clean_recording(concatenate_files(tmp_path / "in.ts", *parts), tmp_path / "out.mp4")
    frames = [rgb for _, rgb in clips.decode_frames(tmp_path / "out.mp4")]
    assert not outcome.is_copied
    assert "size" in outcome.notes[-1]
    assert frames[0].shape == (96, 128, 3)
    assert [read_number(rgb) for rgb in frames[:20] + [rgb[:, 32:96] for rgb in frames[20:]]] == list(range(30))
    assert frames[-1][:, :28].mean() < 3


def test_audio_that_only_a_later_segment_has_is_kept(tmp_path):
    parts = (
        write_recording(tmp_path / "a.ts", 200),
        write_recording(tmp_path / "b.ts", first=200, audio_codec="aac", beeps_s=[1]),
    )
    clean_recording(concatenate_files(tmp_path / "in.ts", *parts), tmp_path / "out.mp4")
    assert find_beeps(tmp_path / "out.mp4") == pytest.approx([read_frames(tmp_path / "out.mp4")[1][210]], abs=0.02)


def test_a_track_that_appears_only_in_the_middle_gets_a_note(tmp_path):
    video_only = write_recording(tmp_path / "a.ts", 100, muxing={"muxrate": "400000"})
    with_audio = write_recording(tmp_path / "b.ts", 10, audio_codec="aac")
    notes = clean_recording(
        concatenate_files(tmp_path / "in.ts", video_only, with_audio, video_only), tmp_path / "out.mp4"
    ).notes
    assert len(read_frames(tmp_path / "out.mp4")[0]) == 210
    assert "1 of its tracks start too late" in notes[0]


def test_a_part_that_cannot_be_decoded_gets_a_note(tmp_path):
    source = concatenate_files(
        tmp_path / "in.ts",
        write_recording(tmp_path / "a.ts", 100),
        write_recording(tmp_path / "b.ts", 60, codec="libx265"),
    )
    assert any("cannot be decoded" in note for note in clean_recording(source, tmp_path / "out.mp4").notes)


def count_decodable_frames(path):
    frame_count = 0
    with av.open(str(path), options={"seekable": "0"}) as container, suppress(av.InvalidDataError):
        for packet in container.demux(video=0):
            if not packet.is_corrupt:
                frame_count += len(packet.decode())
    return frame_count


@copied_and_encoded
@pytest.mark.parametrize(
    ("name", "muxing"),
    [
        ("in.mp4", {"movflags": "faststart"}),
        ("in.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("in.mkv", {}),
        ("in.mkv", {"live": "1"}),
        ("in.avi", {}),
        ("in.flv", {}),
        ("in.ts", {}),
        ("in.dav", None),
    ],
)
def test_a_truncated_recording_keeps_its_frames_and_gets_a_note(tmp_path, name, muxing, passthrough):
    source = tmp_path / name
    write_dav(source, 90) if muxing is None else write_recording(
        source, 90, b_frames=2, muxing=muxing, options={"qp": "1"}
    )
    assert muxing == {"live": "1"} or not clean_recording(source, tmp_path / "out.mov", passthrough).notes
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 3 // 4 + 7])
    assert "cut short" in clean_recording(source, tmp_path / "out.mov", passthrough).notes[0]
    numbers = read_frames(tmp_path / "out.mov")[0]
    assert len(numbers) >= count_decodable_frames(source) > 20
    assert numbers[:20] == list(range(20))


@pytest.mark.parametrize(
    "find_cut_offset", [lambda data: data.index(b"moov") - 100, lambda data: data.index(b"moov") + 50]
)
def test_an_mp4_with_no_index_is_rejected_for_that_reason(tmp_path, find_cut_offset):
    data = write_recording(tmp_path / "in.mp4").read_bytes()
    (tmp_path / "in.mp4").write_bytes(data[: find_cut_offset(data)])
    with pytest.raises(UndomeError, match="no index"):
        clean_recording(tmp_path / "in.mp4", tmp_path / "out.mp4")


@copied_and_encoded
def test_a_stream_that_starts_between_key_frames_starts_at_the_next(tmp_path, passthrough):
    source = write_recording(tmp_path / "in.ts", 30, b_frames=2)
    with av.open(source) as container:
        cut_offset = next(itertools.islice(container.demux(), 4, None)).pos
    source.write_bytes(source.read_bytes()[cut_offset:])
    notes = clean_recording(source, tmp_path / "out.mp4", passthrough).notes
    numbers, times = read_frames(tmp_path / "out.mp4")
    assert numbers == list(range(10, 30))
    assert times[0] == 0
    assert notes[0].startswith("6 of its frames")


@pytest.mark.parametrize("target", ["out.mp4", "out.mkv"])
def test_trimmed_frames_stay_excluded(tmp_path, target):
    clean_recording(write_recording(tmp_path / "in.mp4", times=np.arange(-4, 16) / FPS), tmp_path / target)
    numbers, times = read_frames(tmp_path / target)
    assert numbers == list(range(4, 20))
    assert times[0] == 0


@pytest.mark.parametrize("target", TARGETS)
def test_every_kind_of_output_is_marked_only_if_it_was_encoded(tmp_path, target):
    source = write_recording(
        tmp_path / "in.mkv", prepare=lambda container, _: container.metadata.update(comment="Gate 4")
    )
    for passthrough in (True, False):
        assert clean_recording(source, tmp_path / target, passthrough).is_copied == passthrough
        data = (tmp_path / target).read_bytes()
        assert (MARK.encode() in data) != passthrough
        assert b"Gate 4" in data or target == "out.ts"
        assert read_frames(tmp_path / target)[0] == list(range(20))


def test_a_size_or_a_length_over_the_limit_is_rejected_before_anything_is_written(tmp_path, monkeypatch):
    source = concatenate_files(
        tmp_path / "in.ts", write_recording(tmp_path / "a.ts", 80), write_recording(tmp_path / "b.ts", size=(128, 96))
    )
    for module, limit, value, message in (
        (probing, "MAX_PIXELS", 64 * 48, "larger than 8K"),
        (packet_index, "MAX_PACKETS", 30, "more than 30 packets"),
    ):
        monkeypatch.setattr(module, limit, value)
        with pytest.raises(UndomeError, match=message):
            clean_recording(source, tmp_path / "new" / "out.mp4")
    assert not (tmp_path / "new").exists()
