"""Real encoded video through a worker, with no network between."""

import itertools
import math
import sys
import time
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from rig import clips
from rig.clips import SCENE
from rig.fake_codecs import FakeHost
from undome import sockets
from undome.choices import BackendName
from undome.config.schema import Encoding
from undome.filter.options import Mode, Options
from undome.filter.veils.baseline import Baseline
from undome.filter.video import VideoFilter
from undome.inference.protocol import InferenceSpec
from undome.inference.server import InferenceServer
from undome.media import codec_checks, decoder
from undome.media.decoder import Decoder
from undome.media.marking import MARK_UUID, format_mark
from undome.media.packets import TICKS_PER_S, CodecParameters, EncodedPacket
from undome.relay.messages import MAIN, SUB, FeedMode, Outage, PacketBatch
from undome.worker.async_estimator import AsyncEstimator
from undome.worker.output import Output
from undome.worker.overload import OverloadDetector
from undome.worker.pipeline import Pipeline
from undome.worker.snapshots import SnapshotServer
from undome.worker.spec import FilterState, ForgetView, SetMotionDeadline, WorkerOptions, WorkerSpec
from undome_cli.bench.service_process import wait_until

COLOR_BARS = np.array(
    [(r, g, b) for r in (20, 200) for g in (20, 200) for b in (20, 200)] + [(0, 0, 0), (255, 255, 255)], np.uint8
)


def read_packets(path):
    with av.open(path) as container:
        decoder = container.streams[0].codec_context
        packets = [
            EncodedPacket(
                bytes(av_packet), round(av_packet.pts * av_packet.time_base * TICKS_PER_S), av_packet.is_keyframe, 0
            )
            for av_packet in container.demux()
            if av_packet.size
        ]
        return CodecParameters(decoder.name, decoder.extradata), packets


def feed_packets(pipeline, codec, packets, late_indices=(), segment=-1, is_continuous=True):
    outputs = []
    for index, packet in enumerate(packets):
        arrived = packet._replace(arrived_s=time.monotonic() - (5 if index in late_indices else 0))
        outputs += pipeline.handle_message(PacketBatch(1, codec, [arrived], is_continuous, segment))
    return outputs


def build_options(**settings):
    return WorkerOptions(Options(**settings), {MAIN: Encoding()})


def decode_output(encoded, stream=MAIN):
    output_decoder = av.CodecContext.create(encoded[0].codec, "r")
    packets = [av.Packet(message.packet.data) for message in encoded if message.stream == stream]
    return [frame for packet in (*packets, None) for frame in output_decoder.decode(packet)], output_decoder


@pytest.fixture(scope="module")
def inference_socket(model, tmp_path_factory):
    socket = tmp_path_factory.mktemp("w") / "inference"
    sockets.start_server(socket, InferenceServer(InferenceSpec(model, BackendName.CPU, socket)).serve_client)
    return socket


@pytest.fixture
def create_pipeline(tmp_path_factory, inference_socket):
    def build_pipeline(encodings=None, try_hardware=False, mode=Mode.OFF):
        directory = tmp_path_factory.mktemp("w")
        paths = directory / "references", directory / "relay", inference_socket, directory / "snapshots"
        spec = WorkerSpec("test", try_hardware, "123", *paths)
        worker_options = WorkerOptions(Options(mode), encodings or {MAIN: Encoding()})
        return Pipeline(spec, worker_options, Baseline(), SnapshotServer(spec.snapshot_socket))

    return build_pipeline


def feed_until_removing(pipeline, codec, packets):
    """Loops the clip until the ring is removed. Returns a function that feeds one more pass and decodes its end."""
    passes = itertools.count()

    def feed_pass(stream=MAIN):
        offset = next(passes) * len(packets) * TICKS_PER_S // clips.FPS
        encoded.extend(
            feed_packets(pipeline, codec, [packet._replace(ticks=packet.ticks + offset) for packet in packets])
        )
        return decode_output(encoded, stream)[0][-1].to_ndarray(format="rgb24")

    encoded = []
    wait_until(lambda: feed_pass().any() and pipeline.build_report().filter_state is FilterState.REMOVING, "the filter")
    return feed_pass


def compute_gain_db(rgb, time_s=0.9):
    clean, reflected = (
        cv2.resize(scene(time_s), rgb.shape[1::-1]) for scene in (SCENE.render_clean, SCENE.render_reflected)
    )
    return cv2.PSNR(rgb, clean) - cv2.PSNR(reflected, clean)


@pytest.mark.parametrize(("pix_fmt", "matrix"), [("yuv420p", 1), ("yuvj422p", 6)])
def test_the_ring_is_removed_from_both_streams(tmp_path, create_pipeline, pix_fmt, matrix):
    source = clips.write_video(tmp_path / "in.ts", clips.render_images(1), pix_fmt=pix_fmt, colorspace=matrix)
    feed_pass = feed_until_removing(
        create_pipeline({MAIN: Encoding(), SUB: Encoding(height=180)}, mode=Mode.AUTO), *read_packets(source)
    )
    assert compute_gain_db(feed_pass()) > 6
    assert compute_gain_db(feed_pass(SUB)) > 4


def test_new_options_apply_at_once_and_keep_the_layer(tmp_path, create_pipeline, monkeypatch):
    pipeline = create_pipeline(mode=Mode.AUTO)
    feed_pass = feed_until_removing(
        pipeline, *read_packets(clips.write_video(tmp_path / "in.ts", clips.render_images(1)))
    )
    full_gain_db = compute_gain_db(feed_pass())
    monkeypatch.setattr(AsyncEstimator, "submit_request", lambda *_: None)  # so that no new layer arrives
    pipeline.set_options(build_options(strength=0.5))
    assert 2 < compute_gain_db(feed_pass()) < full_gain_db - 2
    pipeline.set_options(build_options(untouched=((0, 0, 1, 1),)))
    assert compute_gain_db(feed_pass()) < 0.5
    assert pipeline.build_report().filter_state is FilterState.EXEMPT
    pipeline.set_options(build_options())
    assert compute_gain_db(feed_pass()) > full_gain_db - 1


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuvj422p"])
@pytest.mark.parametrize("matrix", [1, 6], ids=["BT.709", "BT.601"])
def test_colours_and_their_tags_are_kept(tmp_path, create_pipeline, pix_fmt, matrix):
    bars = np.ascontiguousarray(np.broadcast_to(np.repeat(COLOR_BARS, 32, axis=0), (128, 320, 3)))
    source = clips.write_video(tmp_path / "in.ts", [bars] * 5, pix_fmt=pix_fmt, colorspace=matrix)
    frame = decode_output(feed_packets(create_pipeline(), *read_packets(source)))[0][-1]
    assert (frame.colorspace, frame.color_range) == (matrix, 2 if "j" in pix_fmt else 1)
    before = clips.decode_frames(source)[-1][1]
    after = frame.to_ndarray(format="rgb24")
    assert np.abs(after[64, 16::32].astype(int) - before[64, 16::32]).max() <= 2


@pytest.mark.parametrize(
    ("size", "pix_fmt"),
    [
        ((1920, 1080), "yuv420p"),
        ((2688, 1520), "yuv420p"),
        ((360, 642), "yuv420p"),
        ((500, 500), "yuv420p10le"),
        ((3840, 2160), "yuv420p"),
    ],
)
def test_the_output_has_the_display_size_including_its_last_row(tmp_path, create_pipeline, size, pix_fmt):
    image = np.full((size[1], size[0], 3), 40, np.uint8)
    image[-1] = image[:, -1] = 220
    source = clips.write_video(tmp_path / "in.ts", [image] * 3, pix_fmt=pix_fmt, options={"preset": "ultrafast"})
    rgb = decode_output(feed_packets(create_pipeline(), *read_packets(source)))[0][-1].to_ndarray(format="rgb24")
    assert rgb.shape == image.shape
    assert min(rgb[-1].mean(), rgb[:, -1].mean()) > 200 > 60 > rgb[-2, :-2].mean()


def test_a_large_stream_moves_to_decoder_threads_without_losing_a_frame(clip, monkeypatch):
    codec, packets = read_packets(clip)
    monkeypatch.setattr(decoder, "MAX_SINGLE_THREAD_PIXELS", 100)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    threaded = Decoder("test", codec, try_hardware=False)
    ticks = [ticks for packet in packets for _, ticks, _ in threaded.decode_packet(packet)]
    assert ticks == [packet.ticks for packet in packets[: 1 - decoder.THREADS]]


def test_non_square_pixels(tmp_path, create_pipeline):
    source = clips.write_video(tmp_path / "in.ts", clips.render_images(0.5), sample_aspect_ratio=Fraction(16, 11))
    ratio = decode_output(feed_packets(create_pipeline(), *read_packets(source)))[1].sample_aspect_ratio
    assert (ratio.numerator, ratio.denominator) == (16, 11)


def test_mjpeg_422_goes_out_as_h264(tmp_path, create_pipeline):
    encoded = feed_packets(
        create_pipeline(),
        *read_packets(clips.write_video(tmp_path / "in.mkv", clips.render_images(0.6), "mjpeg", "yuvj422p")),
    )
    assert encoded[0].codec == "h264"
    assert cv2.PSNR(decode_output(encoded)[0][-1].to_ndarray(format="rgb24"), SCENE.render_reflected(0.5)) > 30


def test_frames_count_as_damaged_until_the_next_key_frame(clip):
    codec, packets = read_packets(clip)
    packets[13] = packets[13]._replace(data=packets[13].data[: len(packets[13].data) // 2])
    video_decoder = Decoder("test", codec, try_hardware=False)
    damaged = [
        index
        for index, packet in enumerate(packets)
        for _, _, is_damaged in video_decoder.decode_packet(packet)
        if is_damaged
    ]
    assert damaged == list(range(13, 20))


def test_a_packet_that_cannot_be_decoded_is_counted_and_skipped(clip, create_pipeline):
    codec, packets = read_packets(clip)
    packets[15] = packets[15]._replace(data=b"\x17" * 99)
    pipeline = create_pipeline()
    assert feed_packets(pipeline, codec, packets)[-1].packet.ticks == packets[-1].ticks
    assert pipeline.build_report().decode_errors == 1


def test_late_frames_are_decoded_dropped_and_counted(clip, create_pipeline):
    pipeline = create_pipeline()
    encoded = feed_packets(pipeline, *read_packets(clip), late_indices=range(11, 18))
    assert pipeline.build_report().frames_dropped == 7
    assert cv2.PSNR(decode_output(encoded[:10])[0][-1].to_ndarray(format="rgb24"), SCENE.render_reflected(1.8)) > 32


@pytest.mark.parametrize("encoder_options", [{"g": "1"}, {"bf": "3"}])
def test_key_frames_follow_our_setting_with_no_b_frames(tmp_path, create_pipeline, encoder_options):
    encoded = feed_packets(
        create_pipeline(),
        *read_packets(clips.write_video(tmp_path / "in.ts", clips.render_images(5), options=encoder_options)),
    )
    assert [index for index, message in enumerate(encoded) if message.packet.is_keyframe] == [0, 20, 40]
    assert np.all(np.diff([message.packet.ticks for message in encoded]) == TICKS_PER_S // clips.FPS)
    assert av.video.frame.PictureType.B not in {frame.pict_type for frame in decode_output(encoded)[0]}


@pytest.mark.parametrize("fps", [2, 25])
def test_the_bit_rate_follows_the_measured_rate_not_the_declared(tmp_path, create_pipeline, fps):
    noisy = list(np.random.default_rng(0).integers(90, 130, (30, 180, 320, 3), np.uint8)) * 4
    codec, packets = read_packets(clips.write_video(tmp_path / "in.ts", noisy, fps=9000))
    packets = [packet._replace(ticks=index * TICKS_PER_S // fps) for index, packet in enumerate(packets)]
    encoded = feed_packets(create_pipeline({MAIN: Encoding(bitrate="200k")}), codec, packets)
    assert 0.6 < sum(len(message.packet.data) for message in encoded) * 8 / (len(encoded) / fps) / 200e3 < 1.3


@pytest.mark.parametrize("fault", [None, "not built"])
def test_a_worker_uses_the_gpu_codecs_or_reports_the_reason(clip, create_pipeline, monkeypatch, fault):
    FakeHost(monkeypatch, {"h264_nvenc": fault, "nvdec": fault})
    monkeypatch.setattr(codec_checks, "run_probe", lambda _: codec_checks.PASSED)
    pipeline = create_pipeline(try_hardware=True)
    codec, packets = read_packets(clip)
    passes = itertools.count(10, 10)
    assert len(decode_output(feed_packets(pipeline, codec, packets))[0]) == 58

    def is_settled():
        feed_packets(pipeline, codec, shift_packets(packets, next(passes)))
        report = pipeline.build_report()
        return "failed" in report.codec_reasons["nvdec"] if fault else report.decoder == "nvdec"

    wait_until(is_settled, "NVDEC to be tried")
    report = pipeline.build_report()
    assert (report.decoder, report.encoder) == (("software", "libx264") if fault else ("nvdec", "h264_nvenc"))
    assert ("h264_nvenc" in report.codec_reasons) == bool(fault)
    assert not report.problem


def test_video_is_encoded_on_any_hardware(clip, create_pipeline):
    assert len(decode_output(feed_packets(create_pipeline(try_hardware=True), *read_packets(clip)))[0]) >= 50


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_every_key_frame_is_marked_as_processed(clip, create_pipeline, codec):
    codec_in, packets = read_packets(clip)
    frames, _ = decode_output(
        feed_packets(create_pipeline({MAIN: Encoding(codec=codec, keyframe_s=1)}), codec_in, packets[:25])
    )
    keyframes = [frame for frame in frames if frame.key_frame]
    assert len(keyframes) == 3
    assert len(frames) == 23
    assert all(
        MARK_UUID.bytes + format_mark("123").encode() in map(bytes, frame.side_data.values()) for frame in keyframes
    )


def test_a_sub_stream_is_smaller_and_slower(clip, create_pipeline):
    frames, _ = decode_output(
        feed_packets(create_pipeline({MAIN: Encoding(), SUB: Encoding(height=180, fps=5)}), *read_packets(clip)), SUB
    )
    assert (frames[0].width, frames[0].height) == (320, 180)
    assert len(frames) == 29


def test_an_outage_shows_no_signal_and_nothing_of_the_last_frame(clip, create_pipeline):
    pipeline = create_pipeline()
    codec, packets = read_packets(clip)
    encoded = feed_packets(pipeline, codec, packets) + list(
        pipeline.handle_message(Outage(packets[-1].ticks + TICKS_PER_S, -1))
    )
    rgb = decode_output(encoded)[0][-1].to_ndarray(format="rgb24")
    assert rgb[:100].std() < 2
    assert rgb[160:200].max() > 200


def test_fast_mode_drops_no_frame_and_keeps_the_parameter_sets(clip, create_pipeline, monkeypatch):
    overload_results = iter([False] * 25 + [True] * 100)
    monkeypatch.setattr(OverloadDetector, "is_overloaded", lambda *_: next(overload_results))
    encoded = feed_packets(pipeline := create_pipeline(), *read_packets(clip))
    keyframes = [message.packet.data.split(b"\0\0\1") for message in encoded if message.packet.is_keyframe]
    assert len({unit.rstrip(b"\0") for units in keyframes for unit in units[1:] if unit[0] & 0x1F in (7, 8)}) == 2
    assert pipeline.build_report().is_fast_mode
    assert np.all(np.diff([message.packet.ticks for message in encoded]) == TICKS_PER_S // clips.FPS)
    assert cv2.PSNR(decode_output(encoded)[0][-1].to_ndarray(format="rgb24"), SCENE.render_reflected(5.9)) > 32


def shift_packets(packets, seconds):
    return [packet._replace(ticks=packet.ticks + seconds * TICKS_PER_S) for packet in packets]


def test_the_feed_mode_follows_the_glare_and_the_filter_mode(tmp_path, clip, create_pipeline):
    pipeline = create_pipeline(mode=Mode.AUTO)
    codec, ring_packets = read_packets(clip)
    _, clear_packets = read_packets(clips.write_video(tmp_path / "clear.ts", clips.render_images(2, ring=False)))
    assert not feed_packets(pipeline, codec, clear_packets, segment=None) + feed_packets(
        pipeline, codec, [], segment=None
    )
    list(pipeline.handle_message(PacketBatch(1, codec, [], False, None)))
    wait_until(
        lambda: pipeline.update_feed_mode() is FeedMode.KEY_FRAMES and not pipeline.is_awaiting_estimate, "an estimate"
    )
    ring_packets = shift_packets(ring_packets, 10)
    assert not feed_packets(pipeline, codec, ring_packets[:1], segment=None, is_continuous=False)
    wait_until(lambda: pipeline.update_feed_mode() is FeedMode.ALL_FRAMES, "the ring")
    assert not feed_packets(pipeline, codec, ring_packets[1:5], segment=None)
    assert pipeline.update_feed_mode() is FeedMode.ENCODING
    encoded = feed_packets(pipeline, codec, ring_packets[5:10], segment=ring_packets[4].ticks)
    assert [message.packet.ticks for message in encoded] == [packet.ticks for packet in ring_packets[5:10]]
    assert encoded[0].packet.is_keyframe
    assert compute_gain_db(decode_output(encoded)[0][0].to_ndarray(format="rgb24"), 0.5) > 5
    pipeline.set_options(build_options(mode=Mode.OFF))
    assert pipeline.update_feed_mode() is FeedMode.NOTHING


def test_a_ring_that_is_in_one_key_frame_alone_does_not_start_the_encoder(tmp_path, clip, create_pipeline):
    pipeline = create_pipeline(mode=Mode.AUTO)
    codec, ring_packets = read_packets(clip)
    _, clear_packets = read_packets(clips.write_video(tmp_path / "clear.ts", clips.render_images(2, ring=False)))
    feed_packets(pipeline, codec, ring_packets[:1], segment=None, is_continuous=False)
    wait_until(lambda: pipeline.update_feed_mode() and pipeline.build_report().confidence, "the model")
    assert pipeline.build_report().confidence > 0.9
    for packet in shift_packets(clear_packets, 10):
        feed_packets(pipeline, codec, [packet], segment=None)
        assert pipeline.update_feed_mode() < FeedMode.ENCODING


def test_decoder_delay_loses_no_frame_at_either_end_of_a_segment(tmp_path, create_pipeline):
    codec, packets = read_packets(
        clips.write_video(tmp_path / "in.ts", clips.render_images(3), options={"bf": "2"}, no_b_frames=True)
    )
    pipeline = create_pipeline()
    feed_packets(pipeline, codec, packets[:10], segment=None)
    feed_packets(pipeline, codec, packets[10:11], segment=None, is_continuous=False)
    encoded = feed_packets(pipeline, codec, packets[11:20], segment=packets[12].ticks)
    assert len(encoded) < 7
    encoded += pipeline.handle_message(PacketBatch(1, codec, [], False, None))
    assert [message.packet.ticks for message in encoded] == [packet.ticks for packet in packets[13:20]]
    assert cv2.PSNR(decode_output(encoded)[0][-1].to_ndarray(format="rgb24"), SCENE.render_reflected(1.9)) > 32


@pytest.mark.parametrize("error", [OSError(27, "File too large"), EOFError(), ZeroDivisionError()], ids=repr)
def test_a_filter_exception_leaves_the_video_unfiltered_and_is_reported(
    clip, create_pipeline, monkeypatch, caplog, error
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(VideoFilter, "clean_frame", raise_error)
    pipeline = create_pipeline(mode=Mode.AUTO)
    assert len(feed_packets(pipeline, *read_packets(clip))) == 58
    assert pipeline.build_report().filter_state is FilterState.FILTER_FAILED
    assert type(error).__name__ in pipeline.build_report().problem
    assert len(caplog.records) == 1


def test_a_subtraction_import_error_is_a_filter_failure(clip, create_pipeline, monkeypatch):
    monkeypatch.setitem(sys.modules, "undome.filter.planes", None)
    pipeline = create_pipeline(mode=Mode.AUTO)
    codec, packets = read_packets(clip)
    passes = itertools.count(step=10)
    wait_until(
        lambda: (
            feed_packets(pipeline, codec, shift_packets(packets[:10], next(passes))) and pipeline.build_report().problem
        ),
        "the failure",
    )
    assert pipeline.build_report().filter_state is FilterState.FILTER_FAILED
    assert "undome.filter.planes" in pipeline.build_report().problem


def test_an_encoder_failure_returns_the_stream_to_passthrough(clip, create_pipeline, monkeypatch):
    pipeline = create_pipeline(mode=Mode.AUTO)
    codec, packets = read_packets(clip)
    feed_pass = feed_until_removing(pipeline, codec, packets)
    assert pipeline.update_feed_mode() is FeedMode.ENCODING
    monkeypatch.setattr(Output, "_encode_packets", lambda *_: av.Packet(-1))
    feed_pass()
    assert pipeline.update_feed_mode() < FeedMode.ENCODING
    assert pipeline.build_report().filter_state is FilterState.ENCODER_FAILED


@pytest.mark.parametrize(("camera_crf", "is_capped"), [("30", True), ("16", False)])
def test_the_bit_rate_approaches_the_cameras_while_psnr_stays_above_40_db(
    tmp_path, create_pipeline, camera_crf, is_capped
):
    blurred = [cv2.GaussianBlur(image, (0, 0), 3) for image in clips.render_images(6)] * 3
    encoder_options = {"crf": camera_crf, "preset": "veryfast", "g": "20"}
    codec, packets = read_packets(source := clips.write_video(tmp_path / "in.ts", blurred, options=encoder_options))
    uncapped, capped = (feed_packets(create_pipeline({MAIN: Encoding(crf=crf)}), codec, packets) for crf in (22, None))
    camera_bytes, uncapped_bytes, capped_bytes = (
        sum(len(packet.data) for packet in stream_packets[-100:])
        for stream_packets in (
            packets,
            [message.packet for message in uncapped],
            [message.packet for message in capped],
        )
    )
    assert capped_bytes <= 2 * camera_bytes < uncapped_bytes if is_capped else capped_bytes == uncapped_bytes
    pairs = zip(decode_output(capped)[0][-100:], clips.decode_frames(source)[-100:], strict=True)
    assert np.mean([cv2.PSNR(frame.to_ndarray(format="rgb24"), rgb) for frame, (_, rgb) in pairs]) >= 40


def test_commands_take_effect_at_the_next_frame(clip, create_pipeline, monkeypatch):
    calls = []
    monkeypatch.setattr(VideoFilter, "forget_view", lambda *_: calls.append("forget"))
    monkeypatch.setattr(
        VideoFilter, "clean_frame", lambda self, *_: calls.append("moving" if self.is_moving else "still")
    )
    pipeline = create_pipeline()
    codec, packets = read_packets(clip)
    feed_packets(pipeline, codec, packets[:30], segment=None)
    assert pipeline.update_feed_mode() is FeedMode.NOTHING
    calls.clear()
    pipeline.handle_command(ForgetView())
    pipeline.handle_command(SetMotionDeadline(math.inf))
    assert pipeline.update_feed_mode() is FeedMode.ALL_FRAMES
    feed_packets(pipeline, codec, packets[30:32], segment=None)
    pipeline.handle_command(SetMotionDeadline(0))
    feed_packets(pipeline, codec, packets[32:33], segment=None)
    assert calls == ["forget", "moving", "moving", "still"]
    assert pipeline.update_feed_mode() is FeedMode.NOTHING


def test_a_mode_change_requests_an_estimate_immediately(tmp_path, create_pipeline):
    """A static scene with no ring is otherwise sampled only every ten seconds."""
    pipeline = create_pipeline(mode=Mode.AUTO)
    codec, packets = read_packets(clips.write_video(tmp_path / "in.ts", [SCENE.render_clean(0)] * 2))

    def poll_confidence():
        feed_packets(pipeline, codec, packets[:1], segment=None, is_continuous=False)
        pipeline.update_feed_mode()
        return pipeline.build_report().confidence is not None

    wait_until(poll_confidence, "an estimate")
    pipeline.set_options(build_options(mode=Mode.ALWAYS))
    assert pipeline.build_report().confidence is None
    wait_until(poll_confidence, "a new estimate", 20)
