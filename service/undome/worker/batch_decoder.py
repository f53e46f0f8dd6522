"""Decodes the relay's packet batches, and measures the camera's frame rate."""

from collections.abc import Iterator

from undome.media.codec_checks import CodecChecks
from undome.media.decoder import Decoded, Decoder
from undome.media.packets import TICKS_PER_S, EncodedPacket
from undome.media.timing import FrameRateMeter
from undome.relay.messages import PacketBatch
from undome.worker.spec import WorkerSpec


class BatchDecoder:
    def __init__(self, spec: WorkerSpec, checks: CodecChecks) -> None:
        self.fps: float | None = None
        self.error_count = 0
        self._spec = spec
        self._checks = checks
        self._decoder: Decoder | None = None
        self._frame_rate = FrameRateMeter()
        self.reset_session()

    def reset_session(self) -> None:
        """For a new relay, which numbers its camera connections from the start."""
        self._connection: int | None = None
        self._is_lone_keyframe = True

    @property
    def name(self) -> str | None:
        return self._decoder.name if self._decoder else None

    @property
    def reasons(self) -> dict[str, str]:
        return self._decoder.reasons if self._decoder else {}

    @property
    def is_fps_stable(self) -> bool:
        return self._frame_rate.is_stable

    def begin_batch(self, batch: PacketBatch) -> None:
        is_new_connection = batch.connection != self._connection
        # Reopening for a lone key frame frees the reference frames of the sequence before it.
        if is_new_connection or (batch.is_lone_keyframe and not self._is_lone_keyframe):
            self._decoder = Decoder(self._spec.name, batch.codec, self._spec.try_hardware, self._checks)
        if is_new_connection:
            self._connection = batch.connection
            self._frame_rate = FrameRateMeter()
        self._is_lone_keyframe = batch.is_lone_keyframe

    def decode_packet(self, packet: EncodedPacket, checks_every_frame: bool) -> Iterator[Decoded]:
        """`packet` belongs to the batch that was last passed to `begin_batch`."""
        decoder = self._decoder
        assert decoder is not None
        decoder.checks_every_frame = checks_every_frame
        previous_error_count = decoder.error_count
        frames = decoder.decode_keyframe(packet) if self._is_lone_keyframe else decoder.decode_packet(packet)
        self.error_count += decoder.error_count - previous_error_count
        for decoded in frames:
            if not self._is_lone_keyframe:
                self._update_fps(decoded.ticks)
            yield decoded

    def drain_frames(self) -> list[Decoded]:
        return self._decoder.drain_frames() if self._decoder else []

    def _update_fps(self, ticks: int) -> None:
        self._frame_rate.add_frame(ticks / TICKS_PER_S)
        if self._frame_rate.is_stable or self.fps is None:
            self.fps = self._frame_rate.fps
