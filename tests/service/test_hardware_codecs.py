"""NVENC, Quick Sync and NVDEC, through fakes. The last tests run the real codecs, on a host that has any."""

import json
import subprocess
import sys
from dataclasses import replace

import av
import numpy as np
import pytest

from rig import clips, fake_codecs
from rig.fake_codecs import FakeHost
from undome.config.schema import Encoding
from undome.filter.yuv import Yuv
from undome.media import codec_checks, codec_probe, decoder, encoding
from undome.media.codec_checks import NVDEC, PASSED, CodecChecks
from undome.media.decoder import Decoder
from undome.media.frames import ColorMetadata, Frame, compute_psnr
from undome.media.packets import TICK, TICKS_PER_S, CodecParameters, EncodedPacket
from undome.relay.messages import MAIN
from undome.worker import output
from undome.worker.output import Output
from undome_cli.bench.service_process import wait_until

ENCODERS = [name for names in encoding.HARDWARE for name in names.values()]
FRAMES = [frame.resize_planes(176, 96) for frame in codec_probe.create_clip()]
# What FFmpeg logs on a GPU without an encoder, such as an H100, and in a container without the encoder library.
NVENC_ABSENT = ("unsupported device", "Cannot load libnvidia-encode")
FRAME_TICKS = TICKS_PER_S // clips.FPS


@pytest.fixture
def make_host(monkeypatch):
    """Creates a fake host with the given codecs, and returns it with its completed checks."""

    def create_host(**faults):
        fake = FakeHost(monkeypatch, faults)
        checks = CodecChecks()
        monkeypatch.setattr(codec_checks, "run_probe", codec_probe.probe_codec)
        for name in faults:
            checks.get_failure_reason(name, None)
        return fake, checks

    return create_host


def encode_frames(stream_output, count, start=0):
    packets = []
    for index in range(start, start + count):
        packets += [
            result.packet
            for result in stream_output.encode(FRAMES[index % len(FRAMES)], index * FRAME_TICKS, 0, clips.FPS)
        ]
    return packets


def is_fully_decodable(packets, codec="h264"):
    player = Decoder("player", CodecParameters(codec, None), try_hardware=False)
    frames = [decoded for packet in packets for decoded in player.decode_packet(packet)]
    return len(frames) == len(packets) and all(
        compute_psnr(decoded.frame.yuv, FRAMES[decoded.ticks // FRAME_TICKS % len(FRAMES)].yuv) > 25
        for decoded in frames
    )


def create_output(checks, codec="h264"):
    return Output("test", MAIN, Encoding(codec=codec), True, lambda: "mark", checks)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("not built", "does not work"),
        ("busy", "out of sessions"),
        ("swapped chroma", "dB"),
        ("delay", "holds frames back"),
        ("no key frames", "key frames"),
    ],
)
def test_an_encoder_that_fails_its_check_is_never_used_and_the_reason_is_reported(make_host, fault, reason):
    stream_output = create_output(make_host(h264_nvenc=fault)[1])
    assert is_fully_decodable(encode_frames(stream_output, 3))
    assert stream_output.encoder_name == "libx264"
    assert reason in stream_output.reasons["h264_nvenc"]
    assert stream_output.reasons["h264_qsv"] == "not present"


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_quick_sync_comes_after_nvenc(make_host, codec):
    nvenc, quick_sync = (names[codec] for names in encoding.HARDWARE)
    stream_output = create_output(make_host(**{nvenc: "busy", quick_sync: None})[1], codec)
    assert is_fully_decodable(encode_frames(stream_output, 3), quick_sync[:4])
    assert stream_output.encoder_name == quick_sync
    assert list(stream_output.reasons) == [nvenc]


@pytest.mark.parametrize("fault", ["busy", "not built"])
def test_an_encoder_that_fails_later_loses_no_frame_and_is_retried(make_host, monkeypatch, fault):
    fake, checks = make_host(h264_nvenc=None)
    monkeypatch.setattr(output, "RETRY_HARDWARE_S", 0)
    stream_output = create_output(checks)
    packets = encode_frames(stream_output, 3)
    assert stream_output.encoder_name == "h264_nvenc"
    assert not stream_output.reasons
    fake.faults["h264_nvenc"] = fault
    assert is_fully_decodable(packets + encode_frames(stream_output, 25, start=3))
    assert stream_output.encoder_name == "libx264"
    assert "failed on this stream" in stream_output.reasons["h264_nvenc"]
    fake.faults["h264_nvenc"] = None
    stream_output.reset()
    assert is_fully_decodable(encode_frames(stream_output, 2))
    assert stream_output.encoder_name == "h264_nvenc"


def test_video_does_not_wait_for_a_slow_check(make_host, monkeypatch):
    _, checks = make_host(h264_nvenc=None)
    monkeypatch.setattr(checks, "get_failure_reason", lambda *_: codec_checks.CHECKING)
    packets = encode_frames(stream_output := create_output(checks), 15)
    assert stream_output.encoder_name == "libx264"
    monkeypatch.delattr(checks, "get_failure_reason")
    packets += encode_frames(stream_output, 10, start=15)
    assert stream_output.encoder_name == "h264_nvenc"
    assert is_fully_decodable(packets)
    assert [index for index, packet in enumerate(packets) if packet.is_keyframe] == [0, 20]


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("settings", [Encoding(), Encoding(bitrate="2M", preset="slow")], ids=["quality", "bit rate"])
def test_ffmpeg_accepts_every_option(name, settings):
    if name not in av.codecs_available:
        pytest.skip("this PyAV is built without it")
    fake_codecs.create_real_encoder(name, settings, FRAMES[0], 25)
    try:
        encoding.open_live_encoder(name, settings, FRAMES[0], 25, TICK)
    except av.FFmpegError as error:  # an invalid value is rejected before any driver is loaded
        assert not isinstance(error, av.error.ArgumentError)


@pytest.mark.parametrize(("fault", "expected"), [("none", PASSED), ("crash", "crashed"), ("hang", "hung")])
def test_a_driver_that_crashes_or_hangs_fails_only_its_check(monkeypatch, fault, expected):
    monkeypatch.setattr(codec_checks, "PROBE_COMMAND", (sys.executable, "-P", fake_codecs.__file__, fault))
    monkeypatch.setattr(codec_checks, "PROBE_TIMEOUT_S", 0.1 if fault == "hang" else 100)
    assert expected in codec_checks.run_probe("h264_qsv")


def test_cameras_share_one_check(make_host, monkeypatch, tmp_path):
    make_host(h264_qsv=None)
    probed_names = []
    monkeypatch.setattr(codec_checks, "run_probe", lambda name: probed_names.append(name) or "broken")
    cameras = [CodecChecks(tmp_path) for _ in range(5)] + [CodecChecks(tmp_path / "removed")]
    for timeout_s in (0, None):
        results = {checks.get_failure_reason("h264_qsv", timeout_s) for checks in cameras}
    assert results == {"broken"}
    assert len(probed_names) == 2


def test_missing_hardware_is_reported_without_starting_a_process(monkeypatch, tmp_path):
    monkeypatch.setattr(subprocess, "run", None)
    monkeypatch.setattr(codec_checks, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(codec_checks, "SYSFS_DIRECTORY", tmp_path / "sysfs")
    (tmp_path / "renderD128").mkdir()  # which not even root can open
    (vendor := tmp_path / "sysfs/renderD128/device/vendor").parent.mkdir(parents=True)
    for vendor_id, reason in (("0x1002", "no Intel GPU"), ("0x8086", "Add it to the group")):
        vendor.write_text(f"{vendor_id}\n")
        assert reason in CodecChecks().get_failure_reason("h264_qsv")
    monkeypatch.setattr(codec_checks, "_check_nvidia_driver", lambda: None)
    monkeypatch.setattr(av, "codecs_available", {"libx264"})  # as in a PyAV that was built against another FFmpeg
    stream_output = create_output(None)
    assert is_fully_decodable(encode_frames(stream_output, 2))
    assert "built without it" in stream_output.reasons["h264_nvenc"]


@pytest.fixture(scope="module")
def packets():
    """Five seconds, with a key frame every second."""
    return encode_frames(Output("camera", MAIN, Encoding(keyframe_s=1, crf=18), False, lambda: "camera"), 50)


def decode_and_compare(packets, checks, before_packet=lambda index, tested_decoder: None):
    """Returns the decoder, its name at each packet, and the frames, which must equal the software decoder's."""
    tested_decoder, software = (
        Decoder("test", CodecParameters("h264", None), bool(item), item) for item in (checks, None)
    )
    names = []
    frames = []
    for index, packet in enumerate(packets):
        before_packet(index, tested_decoder)
        frames += tested_decoder.decode_packet(packet)
        names.append(tested_decoder.name)
        if tested_decoder._hardware_future:
            tested_decoder._hardware_future.exception()
    frames += tested_decoder.drain_frames()
    expected = [decoded for packet in packets for decoded in software.decode_packet(packet)] + software.drain_frames()
    assert [decoded.ticks for decoded in frames] == [decoded.ticks for decoded in expected]
    for decoded, reference in zip(frames, expected, strict=True):
        assert (
            decoded.is_damaged
            if reference.is_damaged
            else (decoded.frame.yuv.to_buffer() == reference.frame.yuv.to_buffer()).all()
        )
    return tested_decoder, names, frames


def find_indices(items, expected):
    return [index for index, item in enumerate(items) if item == expected]


@pytest.mark.parametrize("threads", [False, True], ids=["one thread", "as for 4K"])
def test_nvdec_is_enabled_and_disabled_without_losing_a_frame(make_host, packets, monkeypatch, threads):
    monkeypatch.setattr(decoder, "MAX_SINGLE_THREAD_PIXELS", 100 if threads else 1e9)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))

    def require_checks(index, tested_decoder):
        tested_decoder.checks_every_frame = 34 <= index < 38

    _, names, frames = decode_and_compare(packets, make_host(nvdec=None)[1], require_checks)
    on_nvdec = find_indices(names, NVDEC)
    assert on_nvdec in ([*range(start, 34), *range(40, 50)] for start in (10, 20))
    assert find_indices([decoded.is_damaged for decoded in frames], True) == [index for index in on_nvdec if index % 10]


@pytest.mark.parametrize("index", [30, 33], ids=["key frame", "other frame"])
def test_damage_under_nvdec_is_marked(make_host, packets, index):
    truncated = [*packets[:index], packets[index]._replace(data=packets[index].data[:-200]), *packets[index + 1 :]]
    _, names, frames = decode_and_compare(truncated, make_host(nvdec=None)[1])
    assert all(decoded.is_damaged for decoded in frames[index:40])
    assert not frames[40].is_damaged
    assert names[-1] == NVDEC


@pytest.mark.parametrize(("index", "fault"), [(0, "busy"), (25, "busy"), (30, "black")])
def test_an_nvdec_that_fails_loses_no_frame_and_the_status_says_software(make_host, packets, index, fault):
    fake, checks = make_host(nvdec=None)
    tested_decoder, names, _ = decode_and_compare(
        packets, checks, lambda current, _: current == index and fake.faults.update(nvdec=fault)
    )
    assert set(names[index:]) == {"software"}
    assert "failed on this stream" in tested_decoder.reasons[NVDEC]


def test_nvdec_is_not_used_if_it_fails_its_check_or_the_stream_has_b_frames(make_host, packets, tmp_path):
    tested_decoder, names, _ = decode_and_compare(packets, make_host(nvdec="black")[1])
    assert NVDEC not in names
    assert "dB" in tested_decoder.reasons[NVDEC]
    source = clips.write_video(tmp_path / "in.ts", [frame.yuv.to_rgb() for frame in FRAMES] * 4, options={"bf": "2"})
    with av.open(source) as container:
        reordered = [
            EncodedPacket(bytes(packet), packet.pts, packet.is_keyframe, 0)
            for packet in container.demux()
            if packet.size
        ]
    tested_decoder, names, _ = decode_and_compare(reordered, make_host(nvdec=None)[1])
    assert NVDEC not in names
    assert "B-frames" in tested_decoder.reasons[NVDEC]


def test_a_decoder_without_hardware_support_is_rejected_as_nvdec():
    with pytest.raises(ValueError, match="no NVDEC"):
        decoder.open_decoder(CodecParameters("png", None), hardware=True)


@pytest.mark.parametrize("pixel_format", ["nv12", "p010le", "yuv422p"])
def test_every_colour_tag_passes_through_with_the_same_values(pixel_format):
    planes = FRAMES[0].yuv.to_buffer()
    for matrix in range(18):
        native = av.VideoFrame.from_ndarray(planes, "yuv420p").reformat(format=pixel_format)
        native.colorspace = matrix
        frame = Frame.from_native(native)
        assert frame.tags == replace(ColorMetadata(), colorspace=2 if matrix == 3 else matrix)
        assert native.colorspace == matrix
        assert np.abs(frame.yuv.to_buffer().astype(int) - planes).max() <= (0 if pixel_format == "nv12" else 16)
        interleaved = frame.to_encoder_frame(0, TICK, pixel_format="nv12")
        assert interleaved.colorspace == frame.tags.colorspace
        assert (
            Frame.from_native(interleaved).yuv.u == Yuv.from_buffer(frame.yuv.to_buffer(), frame.yuv.colour).u
        ).all()


@pytest.mark.parametrize("name", ["libx264", *ENCODERS, NVDEC])
def test_the_real_codec_passes_its_check(name):
    if name != "libx264" and (reason := codec_checks.find_missing_requirement(name)):
        pytest.skip(reason)
    result = codec_checks.run_probe(name)
    if name in encoding.NVENC.values() and any(message in result for message in NVENC_ABSENT):
        pytest.skip(result)
    assert result == PASSED


@pytest.mark.skipif(
    codec_checks.find_missing_requirement(NVDEC) != codec_checks.NO_NVIDIA, reason="the driver is installed"
)
def test_a_failed_probe_quotes_the_cause_from_ffmpegs_log():
    result = codec_checks.run_probe("h264_nvenc")
    assert result.startswith("it does not work")
    assert "Cannot load libcuda.so.1" in result


@pytest.mark.skipif(bool(codec_checks.find_missing_requirement(NVDEC)), reason="there is no NVDEC")
def test_a_live_stream_runs_on_the_real_nvdec(dome, launch):
    def get_status():
        return json.loads(service.send_request("/v1/cameras/lobby"))

    service = launch({"lobby": {"url": dome.url}})
    frames = wait_until(lambda: (current := get_status())["decoder"] == NVDEC and current, "NVDEC", 180)["frames_out"]
    wait_until(lambda: get_status()["frames_out"] > frames + 50, "more frames")
    assert get_status()["filter"] == "removing a reflection"
    assert not get_status()["restarts"]
