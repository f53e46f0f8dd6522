"""Connects a worker's decoder, filter and encoders. The state machine decides how much of that work is needed."""

import random
import time
from collections.abc import Iterator

from undome.filter.veils.baseline import Baseline
from undome.media.codec_checks import CodecChecks
from undome.media.decoder import Decoded
from undome.media.frames import Frame
from undome.relay.messages import MAIN, SUB, EncoderOutput, FeedMode, Outage, PacketBatch
from undome.worker.batch_decoder import BatchDecoder
from undome.worker.live_filter import LiveFilter
from undome.worker.no_signal import render_no_signal_frame
from undome.worker.outputs import Outputs
from undome.worker.overload import LoadController
from undome.worker.snapshots import SnapshotServer
from undome.worker.spec import WorkerCommand, WorkerOptions, WorkerReport, WorkerSpec
from undome.worker.state_machine import Conditions, WorkerStateMachine

NO_SIGNAL_FPS = 5


class Pipeline:
    def __init__(self, spec: WorkerSpec, options: WorkerOptions, baseline: Baseline, snapshots: SnapshotServer) -> None:
        checks = CodecChecks(spec.relay_socket.parent)  # the service's directory, so all cameras share the results
        self._options = options
        self._snapshots = snapshots
        self._machine = WorkerStateMachine(spec.hold_s)
        self._load = LoadController(random.Random())
        self._decoder = BatchDecoder(spec, checks)
        self._filter = LiveFilter(spec, options.filter, baseline)
        self._outputs = Outputs(spec, checks, self._filter.get_mark)
        self._outputs.apply_encodings(options.encodings)
        self._no_signal_frame: Frame | None = None

    def reset_session(self) -> None:
        """Resets filter and encoder state: a new relay restarts PTS."""
        self._machine.reset_session()
        self._load.reset_session()
        self._decoder.reset_session()
        self._filter.video_filter.reset_state()
        for output in self._outputs.values():
            output.reset()

    def set_options(self, options: WorkerOptions) -> None:
        if options is self._options:
            return
        if options.filter != self._options.filter:
            self._machine.on_filter_options_changed(options.filter.is_off, time.monotonic())
        self._filter.video_filter.set_options(options.filter)
        self._outputs.apply_encodings(options.encodings)
        self._options = options

    def handle_command(self, command: WorkerCommand) -> None:
        self._filter.handle_command(command)

    @property
    def is_awaiting_estimate(self) -> bool:
        """While true, call `update_feed_mode` often: without a continuous feed, nothing else polls the estimate."""
        return not self._machine.is_feed_continuous and self._filter.is_awaiting_estimate

    def update_feed_mode(self) -> FeedMode:
        if not self._machine.is_feed_continuous:
            self._filter.poll_estimate()
        self._machine.update_state(self._get_conditions(), time.monotonic())
        return self._machine.feed_mode

    def _get_conditions(self) -> Conditions:
        video_filter = self._filter.video_filter
        has_consumer = SUB in self._outputs or self._snapshots.is_requested
        return Conditions(
            is_filter_off=video_filter.options.is_off,
            has_filter_failed=self._filter.problem is not None,
            has_encoder_failed=self._outputs.get_problem(MAIN) is not None,
            is_inference_unavailable=video_filter.tracker.is_timed_out,
            is_shedding_load=self._load.is_shedding(time.monotonic()),
            has_estimate=video_filter.tracker.confidence is not None,
            has_layer=bool(video_filter.layers),
            has_frame_rate=bool(self._decoder.fps),
            needs_all_frames=has_consumer or self._filter.needs_all_frames or not self._decoder.is_fps_stable,
        )

    def handle_message(self, message: PacketBatch | Outage) -> Iterator[EncoderOutput]:
        if message.segment != self._machine.segment:
            yield from self._change_segment(message.segment)
        if isinstance(message, Outage):
            yield from self._encode_no_signal(message.ticks)
        else:
            yield from self._process_batch(message)

    def _change_segment(self, segment: int | None) -> Iterator[EncoderOutput]:
        if segment is None:  # the relay holds back the camera's IDR until the segment's last frames arrive
            for decoded in self._decoder.drain_frames():
                yield from self._process_frame(decoded, time.monotonic(), is_newest=True)
        self._machine.on_segment_changed(segment)
        self._outputs[MAIN].reset()
        self._load.start_warm_up(time.monotonic())

    def _process_batch(self, batch: PacketBatch) -> Iterator[EncoderOutput]:
        self._machine.on_batch_received(batch.is_continuous)
        self._decoder.begin_batch(batch)
        self._outputs.set_camera_codec(batch.codec.name)
        for packet in batch.packets:
            for stream, output in self._outputs.items():
                if stream != MAIN or self._machine.is_in_segment(packet.ticks):
                    output.count_camera_bytes(len(packet.data))
            for decoded in self._decoder.decode_packet(packet, self._filter.needs_damage_checks):
                yield from self._process_frame(decoded, packet.arrived_s, is_newest=packet is batch.packets[-1])
        self._snapshots.set_current(batch.is_continuous)

    def _process_frame(self, decoded: Decoded, arrived_s: float, is_newest: bool) -> Iterator[EncoderOutput]:
        """Outside a segment, only the newest frame of a batch is filtered."""
        self._machine.on_frame_decoded(decoded.ticks)
        is_encoding = self._machine.is_encoding
        if not is_newest and not is_encoding:
            return
        streams = [stream for stream in self._outputs if (is_encoding if stream == MAIN else is_newest)]
        if not self._admit_frame(arrived_s, streams):
            return
        streams = [stream for stream in streams if self._outputs[stream].is_frame_due(decoded.ticks)]
        if is_encoding and not streams:
            return
        cleaned = self._clean_frame(decoded, arrived_s)
        for stream in streams if self._decoder.fps else ():
            self._outputs[stream].set_fast_mode(self._load.needs_fast_mode)
            yield from self._encode_frame(stream, cleaned, decoded.ticks, arrived_s)

    def _admit_frame(self, arrived_s: float, streams: list[str]) -> bool:
        now_s = time.monotonic()
        delay_s = now_s - arrived_s
        self._machine.on_delay_measured(delay_s)
        self._filter.record_delay(delay_s)
        return self._load.admit_frame(delay_s, MAIN in streams, SUB in streams, now_s)

    def _clean_frame(self, decoded: Decoded, arrived_s: float) -> Frame:
        cleaned = self._filter.clean_frame(decoded, time.monotonic())
        self._machine.on_frame_filtered(has_subtracted=cleaned is not decoded.frame)
        self._snapshots.store_frames(decoded.frame, cleaned, arrived_s, self._decoder.fps)
        self._no_signal_frame = None
        return cleaned

    def _encode_frame(self, stream: str, frame: Frame, ticks: int, arrived_s: float) -> Iterator[EncoderOutput]:
        for encoded in self._outputs.encode_frame(stream, frame, ticks, arrived_s, self._decoder.fps or NO_SIGNAL_FPS):
            yield encoded._replace(segment=self._machine.segment)

    def _encode_no_signal(self, ticks: int) -> Iterator[EncoderOutput]:
        if self._snapshots.latest_frames is None:
            return
        frame = self._no_signal_frame = self._no_signal_frame or render_no_signal_frame(
            self._snapshots.latest_frames[0]
        )
        self._snapshots.store_frames(frame, frame, time.monotonic(), None)
        self._snapshots.set_current(True)
        for stream, output in self._outputs.items():
            if output.is_frame_due(ticks):
                yield from self._encode_frame(stream, frame, ticks, time.monotonic())

    def build_report(self) -> WorkerReport:
        video_filter = self._filter.video_filter
        main_output = self._outputs[MAIN]
        reflection_strength = video_filter.compute_reflection_strength()
        problems = self._filter.problem, *map(self._outputs.get_problem, self._outputs)
        return WorkerReport(
            filter_state=self._machine.get_filter_state(self._get_conditions(), reflection_strength),
            problem=next(filter(None, problems), None),
            decoder=self._decoder.name,
            encoder=main_output.encoder_name,
            codec_reasons=self._decoder.reasons | main_output.reasons,
            is_fast_mode=main_output.is_fast_mode and self._machine.is_encoding,
            confidence=None if video_filter.options.is_off else video_filter.tracker.confidence,
            has_ring=video_filter.is_removing(video_filter.tracker.active),
            is_veiled=video_filter.is_removing(video_filter.veils.active),
            reference_count=len(video_filter.veil_detector.baseline.samples),
            reflection_strength=reflection_strength,
            frames_dropped=self._load.dropped_count,
            decode_errors=self._decoder.error_count,
        )
