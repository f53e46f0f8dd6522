"""Compares the live stream with a plain transcode and a plain copy."""

import shutil
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil

from undome.config.address import RtspAddress
from undome.config.schema import Encoding
from undome.media.encoding import DEFAULT_CRF, DEFAULT_KEYFRAME_S, SOFTWARE, choose_thread_count
from undome.media.nal import Head
from undome.media.packets import TICKS_PER_S, EncodedPacket
from undome.runtime.child import Task
from undome.runtime.supervisor import Job
from undome_cli.bench import plain_transcoder
from undome_cli.bench.clips import Case, Clips, read_frame_number
from undome_cli.bench.figures import Figure
from undome_cli.bench.overload import list_overload_signs
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import ServiceProcess, run_process, sum_cpu_time_s, wait_until
from undome_cli.simulator.camera import Cameras

COPY_OPTIONS = "-c copy"
PLAIN_LABEL = "a plain PyAV transcode"
SETTLING_S = 8  # the figures are for a steady ring, and the first seconds gather estimates


@dataclass(frozen=True)
class Proxy:
    url: str
    processes: list[psutil.Process]


@dataclass(frozen=True)
class ProxyMeasurement:
    cpu_ms: float  # per frame
    delay_ms: float  # 95th percentile
    dropped_count: int
    fps: float
    mbps: float  # per second
    camera_mbps: float
    identical_fraction: float  # of frames whose slices are identical to the camera's


def build_camera_settings(source: RtspAddress) -> dict[str, object]:
    return {"url": source.url, "encoder": {"codec": "camera"}}


def _extract_slices(packet: EncodedPacket, codec: str) -> bytes:
    return packet.data[Head.parse(packet.data, codec).slice_offset :].strip(b"\0")


def _measure_mbps(recorder: Recorder, start_s: float, end_s: float) -> float:
    """Measures from the first keyframe to the last, if there are two."""
    packets = [packet for packet in recorder.get_video_packets(start_s) if packet.arrived_s < end_s]
    keyframe_indices = [index for index, packet in enumerate(packets) if packet.is_keyframe]
    first, last = (keyframe_indices[0], keyframe_indices[-1]) if len(keyframe_indices) > 1 else (0, len(packets) - 1)
    seconds = (packets[last].ticks - packets[first].ticks) / TICKS_PER_S
    return sum(len(packet.data) for packet in packets[first:last]) * 8e-6 / seconds


def _measure_proxies(camera_url: str, proxies: list[Proxy], case: Case, seconds: float) -> list[ProxyMeasurement]:
    """Measures all proxies concurrently, so that a load spike affects all equally."""
    with ExitStack() as stack:
        camera, *outputs = (
            stack.enter_context(Recorder(url)) for url in (camera_url, *(proxy.url for proxy in proxies))
        )
        wait_until(lambda: all(recorder.received for recorder in (camera, *outputs)), "the stream")
        time.sleep(2)
        started_s = time.monotonic()
        started_cpu_s = np.array([sum_cpu_time_s(proxy.processes) for proxy in proxies])
        time.sleep(seconds)
        used_s = [sum_cpu_time_s(proxy.processes) for proxy in proxies] - started_cpu_s
        elapsed_s = time.monotonic() - started_s
    sent_times_s = defaultdict(list)
    measurements = []
    for frame, arrived_s in camera.decode_frames():
        sent_times_s[read_frame_number(frame)].append(arrived_s)
    codec = camera.received[0].codec.name
    window = (started_s, started_s + elapsed_s)
    camera_slices = {_extract_slices(packet, codec) for packet in camera.get_video_packets()}
    for output, proxy_cpu_s in zip(outputs, used_s.tolist(), strict=True):
        arrivals = [
            (read_frame_number(frame), arrived_s)
            for frame, arrived_s in output.decode_frames(started_s)
            if arrived_s < started_s + elapsed_s
        ]
        delays_s = [
            arrived_s - sent_times_s[number][bisect_right(sent_times_s[number], arrived_s) - 1]
            for number, arrived_s in arrivals
            if sent_times_s[number]
        ]
        slices = [
            _extract_slices(packet, output.received[0].codec.name) for packet in output.get_video_packets(started_s)
        ]
        measurements.append(
            ProxyMeasurement(
                cpu_ms=proxy_cpu_s * 1000 / (elapsed_s * case.fps),
                delay_ms=float(np.percentile(delays_s, 95)) * 1000,
                dropped_count=int(((np.diff([number for number, _ in arrivals]) - 1) % case.frame_count).sum()),
                fps=len(arrivals) / elapsed_s,
                mbps=_measure_mbps(output, *window),
                camera_mbps=_measure_mbps(camera, *window),
                identical_fraction=sum(data in camera_slices for data in slices) / len(slices),
            )
        )
    return measurements


def _build_transcode_options(case: Case) -> str:
    """Returns undome's encoder settings. Where undome encodes nothing, the cheaper H.264 is the stricter baseline."""
    encoder = SOFTWARE[case.codec if case.ring else "h264"]
    return (
        f"-c:v {encoder} -preset {Encoding().preset} -tune zerolatency -crf {DEFAULT_CRF} -r {case.fps} "
        f"-g {round(DEFAULT_KEYFRAME_S * case.fps)} -threads {choose_thread_count(case.size, case.fps)} "
        "-x265-params log-level=none:open-gop=0:repeat-headers=1"
    )


@contextmanager
def _run_ffmpeg(cameras: Cameras, source: RtspAddress, name: str, options: str) -> Iterator[Proxy]:
    # A copy must have seen a key frame before it can publish. A transcode that waited would begin with a burst.
    probing = "-analyzeduration 1500000" if options == COPY_OPTIONS else "-probesize 32"
    command = (
        f"ffmpeg -nostdin -v quiet {probing} -rtsp_transport tcp -threads 1 -i {source.url} {options} "
        f"-f rtsp -rtsp_transport tcp {cameras.server.publish_address.with_path(name).url}"
    )
    with run_process(*command.split()) as process:
        yield Proxy(cameras.get_address(name).url, [psutil.Process(process.pid)])


@contextmanager
def _run_plain_transcoder(cameras: Cameras, source: RtspAddress, case: Case) -> Iterator[Proxy]:
    spec = plain_transcoder.TranscoderSpec(
        source, cameras.server.publish_address.with_path("plain"), case.fps, case.codec if case.ring else "h264"
    )
    cameras.start(Job(Task("plain", plain_transcoder.run_transcoder, spec), 30))
    yield Proxy(cameras.get_address("plain").url, [psutil.Process(cameras.supervisor.children["plain"].pid)])
    cameras.stop("plain")


@contextmanager
def _run_undome(clips: Clips, source: RtspAddress) -> Iterator[tuple[Proxy, ServiceProcess]]:
    with ServiceProcess(clips.directory, {"cameras": {"bench": build_camera_settings(source)}}) as service:
        service.wait_until_published()
        service.wait_until_filtering()
        time.sleep(SETTLING_S)
        yield Proxy(service.get_stream_url("bench"), list(service.get_processes().values())), service


def measure_stream(cameras: Cameras, clips: Clips, case: Case, seconds: float) -> Iterator[Figure]:
    """Each baseline runs concurrently with undome, or after it if that overloads the host."""
    source = cameras.play("camera", clips.get_path(case))
    baselines = {PLAIN_LABEL: partial(_run_plain_transcoder, cameras, source, case)}
    if shutil.which("ffmpeg"):
        baselines["an ffmpeg transcode"] = partial(
            _run_ffmpeg, cameras, source, "transcode", _build_transcode_options(case)
        )
        baselines["ffmpeg -c copy, with no server"] = partial(_run_ffmpeg, cameras, source, "copy", COPY_OPTIONS)
    pairs = {}
    label_suffix = ""
    with _run_undome(clips, source) as (undome, service):
        for name, run_baseline in baselines.items():
            with run_baseline() as baseline:
                pairs[name] = _measure_proxies(source.url, [undome, baseline], case, seconds)
            if list_overload_signs(status := service.get_cameras()["bench"]):
                break
        memory_mb = service.measure_memory_mb("bench")
    if list_overload_signs(status):
        with _run_undome(clips, source) as (undome, service):
            undome_measurements = _measure_proxies(source.url, [undome], case, seconds)
            label_suffix = ", in turns"
            status = service.get_cameras()["bench"]
            memory_mb = service.measure_memory_mb("bench")
        for name, run_baseline in baselines.items():
            with run_baseline() as baseline:
                pairs[name] = undome_measurements + _measure_proxies(source.url, [baseline], case, seconds)
    cameras.stop("camera")
    label = f"stream, {case} ({status['filter']}{label_suffix})"
    (measurement, plain) = pairs[PLAIN_LABEL]
    yield Figure(label, "frames a second", measurement.fps, case.fps, "the camera")
    yield Figure(label, "frames dropped", measurement.dropped_count)
    yield Figure(label, "Mbit/s", measurement.mbps, measurement.camera_mbps, "the camera")
    yield Figure(label, "% of frames that are the camera's own", measurement.identical_fraction * 100)
    yield Figure(label, "MB (PSS) for the camera", memory_mb)
    yield Figure(label, "delay ms, 95th percentile", measurement.delay_ms, plain.delay_ms, PLAIN_LABEL)
    for name, (measurement, baseline_measurement) in pairs.items():
        yield Figure(label, "CPU ms a frame", measurement.cpu_ms, baseline_measurement.cpu_ms, name)
    if list_overload_signs(status):
        yield Figure(label, "overloaded encoders, which flatter the ratios", 1)


def measure_start_up(cameras: Cameras, clips: Clips, case: Case) -> list[Figure]:
    source = cameras.play("camera", clips.get_path(case))
    with ServiceProcess(clips.directory, {"cameras": {"bench": {"url": source.url}}}) as service:
        service.wait_until_published()
        published_s = time.monotonic() - service.started_s
        service.wait_until_filtering()
        cleaned_s = time.monotonic() - service.started_s
    cameras.stop("camera")
    return [
        Figure(f"start-up, {case}", "s until published", published_s),
        Figure(f"start-up, {case}", "s until filtered", cleaned_s),
    ]
