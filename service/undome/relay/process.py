"""A camera's relay: it owns the camera connection, the timestamps, the audio and the streams on undome's server."""

import logging
import threading
import time
from collections import defaultdict

from undome.backoff import Backoff
from undome.media.packets import TICKS_PER_S, EncodedPacket
from undome.media.timing import IntervalTimer, Timeline
from undome.parent import Parent
from undome.relay.camera import CameraConnection, timestamp_packet
from undome.relay.camera_errors import RECONNECT_DELAYS_S, CameraError
from undome.relay.format_meter import FormatMeter
from undome.relay.inspection import InspectedPacket, PacketInspector
from undome.relay.messages import MAIN, RAW, EncoderOutput, FeedMode
from undome.relay.passthrough_policy import PassthroughPolicy
from undome.relay.publisher import Publisher
from undome.relay.spec import CameraState, RelayReport, RelaySpec, StreamLimits
from undome.relay.switch import StreamSwitch
from undome.relay.timeouts import AdaptiveTimeout
from undome.relay.tracks import CopiedTrack, EncodedTrack, TrackLayout
from undome.relay.traffic import TrafficMeter
from undome.relay.worker_link import WorkerLink

log = logging.getLogger(__name__)

NO_SIGNAL_INTERVAL_S = 0.2
REPORT_INTERVAL_S = 0.6
DELAY_SMOOTHING = 0.1


class Relay:
    def __init__(self, spec: RelaySpec, limits: StreamLimits) -> None:
        self._spec = spec
        self._report = RelayReport()
        self._traffic = TrafficMeter()
        self._lock = threading.Lock()  # the camera, the worker and the outage timer each have a thread
        self._timeline = Timeline(time.monotonic())
        self._lost_at_s: float | None = None
        self._audio: CopiedTrack | None = None
        self._streams: dict[str, tuple[Publisher, TrackLayout]] = {}
        self._format_meters: defaultdict[str, FormatMeter] = defaultdict(FormatMeter)
        self._policy = PassthroughPolicy(limits)
        self._switch = StreamSwitch(self._publish_main)
        self._worker = WorkerLink(spec.socket, self._lock, self._switch, self._handle_encoder_output)

    def read_camera(self) -> None:
        spec = self._spec
        timeouts = AdaptiveTimeout(spec.read_timeout_s)
        backoff = Backoff(RECONNECT_DELAYS_S)
        has_failed = False  # since the camera was last live
        while True:
            try:
                with CameraConnection(spec.name, spec.source, spec.transport, timeouts=timeouts) as camera:
                    try:
                        self._relay_packets(camera)
                    finally:  # before closing, which can take another timeout if the network is down
                        has_failed &= self._report.state is not CameraState.LIVE
                        self._set_state(CameraState.OFFLINE)
            except CameraError as error:
                log.warning("%s: %s", spec.name, error)
                self._set_state(CameraState.REFUSED if error.is_auth_failure else CameraState.OFFLINE, str(error))
                time.sleep(max(error.min_retry_s, backoff.advance(has_failed)))
                has_failed = True

    def _set_state(self, state: CameraState, problem: str | None = None) -> None:
        with self._lock:
            if self._report.state is CameraState.LIVE:
                self._lost_at_s = time.monotonic()
            if state is CameraState.LIVE:
                self._lost_at_s = None
            self._report.state = state
            self._report.problem = problem

    def _relay_packets(self, camera: CameraConnection) -> None:
        report = self._report
        inspector = PacketInspector(camera.codec)
        self._set_state(CameraState.WAITING)
        report.connections += 1
        report.codec = camera.codec.name
        for camera_packet, is_audio in camera.read_packets():
            report.bytes_in += camera_packet.size
            if is_first := report.state is not CameraState.LIVE:
                if is_audio or not camera_packet.is_keyframe:
                    continue
                self._start_stream(camera)
            packet = timestamp_packet(camera_packet, is_audio, self._timeline)
            if is_audio:
                with self._lock:
                    for publisher, layout in self._streams.values():
                        publisher.send_packet(layout, packet)
                continue
            frame = inspector.inspect_packet(packet)
            with self._lock:
                report.frames_in += 1
                report.size = frame.frame_format.size if frame.frame_format else report.size
                self._route_frame(frame, camera.codec.name, is_first)
                # MediaMTX forwards nothing until it has received an IDR or a parameter set.
                raw_packet = packet if frame.is_idr else frame.packet
                self._publish_packet(RAW, TrackLayout(camera.video_track, self._audio, report.size), raw_packet)

    def _start_stream(self, camera: CameraConnection) -> None:
        log.info("%s: receiving %s from %s", self._spec.name, camera.codec.name, self._spec.source.server)
        self._set_state(CameraState.LIVE)
        with self._lock:
            self._audio = camera.audio_track
            self._format_meters.clear()
            self._timeline.reset_offset()
            self._policy.start_connection(camera.codec.name)
            self._worker.set_camera_connection(self._report.connections, camera.codec)

    def _route_frame(self, frame: InspectedPacket, codec: str, is_first: bool) -> None:
        transcode_reason = self._policy.get_transcode_reason(frame)
        feed_mode = self._worker.feed_mode
        if transcode_reason and transcode_reason != self._report.transcode_reason:
            log.info("%s: encoding every frame, because %s", self._spec.name, transcode_reason)
        self._report.transcode_reason = transcode_reason
        if transcode_reason or frame.frame_format is None or (is_first and not frame.is_idr):
            self._switch.assign_to_encoder(frame.packet.ticks)
        else:
            track = EncodedTrack(codec, frame.frame_format.size)
            self._switch.offer_packet(track, frame.packet, frame.is_idr, feed_mode is FeedMode.ENCODING)
            if feed_mode is None:
                self._switch.flush_packets()
        self._worker.send_packet(frame.packet)

    def _handle_encoder_output(self, output: EncoderOutput) -> None:
        if output.stream == MAIN:
            self._switch.accept_encoder_output(output)
        else:
            self._publish_packet(
                output.stream, TrackLayout(EncodedTrack(output.codec, output.size), self._audio), output.packet
            )

    def _publish_main(self, track: EncodedTrack, packet: EncodedPacket) -> None:
        self._publish_packet(MAIN, TrackLayout(track, self._audio), packet)
        report = self._report
        report.frames_out += 1
        report.bytes_out += len(packet.data)
        report.delay_s += (time.monotonic() - packet.arrived_s - report.delay_s) * DELAY_SMOOTHING

    def _publish_packet(self, stream: str, layout: TrackLayout, packet: EncodedPacket) -> None:
        path = self._spec.name + stream
        publisher = (
            self._streams[stream][0] if stream in self._streams else Publisher(path, self._spec.server.with_path(path))
        )
        self._streams[stream] = publisher, layout
        if self._lost_at_s is None:  # "no signal" frames have a different rate
            self._format_meters[stream].add_packet(packet)
        publisher.send_packet(layout, packet)

    def set_limits(self, limits: StreamLimits) -> None:
        with self._lock:
            self._policy.set_limits(limits)

    def handle_outage(self) -> bool:
        """Sends "no signal" frames during an outage. After `no_signal_s` it disconnects readers, to raise their alarm.

        Returns whether another such frame is due soon.
        """
        with self._lock:
            if self._lost_at_s is None:
                return False
            now_s = time.monotonic()
            if now_s - self._lost_at_s < self._spec.no_signal_s:
                ticks = round(self._timeline.map_video_time(None, now_s) * TICKS_PER_S)
                self._worker.send_outage(ticks, self._switch.assign_to_encoder(ticks))
                return True
            for publisher, _ in self._streams.values():
                publisher.disconnect()
            return False

    def build_report(self) -> RelayReport:
        with self._lock:
            report = self._report
            publishers = {stream: publisher for stream, (publisher, _) in self._streams.items()}
            self._traffic.update_rates(report, time.monotonic())
            report.frames_dropped = self._worker.dropped_count + self._switch.dropped_count
            report.switches = self._switch.switch_count
            report.is_passthrough = self._switch.segment is None
            report.is_published = MAIN in publishers and publishers[MAIN].is_connected
            problems = (publisher.problem for publisher in publishers.values())
            report.publishing_problem = next(filter(None, problems), None)
            formats = {
                stream: meter.measure_format(self._streams[stream][1]) for stream, meter in self._format_meters.items()
            }
            report.formats |= {stream: stream_format for stream, stream_format in formats.items() if stream_format}
            return report


def run_relay(spec: RelaySpec, parent: Parent) -> None:
    relay = Relay(spec, parent.options)
    report_timer = IntervalTimer(REPORT_INTERVAL_S)
    threading.Thread(target=relay.read_camera, daemon=True).start()
    while True:
        relay.set_limits(parent.options)
        is_no_signal = relay.handle_outage()
        if report_timer.is_due(time.monotonic()):
            parent.send_report(relay.build_report())
        time.sleep(NO_SIGNAL_INTERVAL_S if is_no_signal else REPORT_INTERVAL_S)
