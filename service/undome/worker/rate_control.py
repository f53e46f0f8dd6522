"""Keeps an encoded stream near the camera's bit rate, as far as its PSNR allows."""

import math

import av

from undome.media.decoder import open_decoder
from undome.media.encoding import DEFAULT_CRF
from undome.media.frames import Frame, compute_psnr
from undome.media.packets import CodecParameters

# A margin inside the documented limits of twice the bits and 40 dB, since both are measured after encoding.
TARGET_RATIO = 1.6
TARGET_DB = 40.7
H264_BITS_PER_H265_BIT = 1.5
CRF_PER_HALVING = 5.5
CRF_PER_DB = 1.6
MAX_CRF = 34
URGENT_CRF_STEP = 3  # a smaller change of the CRF can wait for the next key frame
# Factors that are applied at each update of the target CRF.
BYTES_DECAY = 0.85
PSNR_DECAY = 0.6
PSNR_INTERVAL_FRAMES = 5
# Both count from each key frame. Decoding all of a high-bit-rate stream would cost a third more CPU time.
MIN_DECODED_FRAMES = 2
MAX_DECODED_BYTES = 300_000
MIN_KEYFRAME_S = 1.9
MAX_KEYFRAME_S = 20


class RateController:
    """Selects the CRF, never below the default, and the key frames.

    Near the bit rate limit it decodes the output to measure PSNR. Sizes and PSNR are stored normalized to the
    default CRF.
    """

    def __init__(self, codec: str, camera_codec: str, may_delay_keyframes: bool) -> None:
        self.crf = self._target_crf = DEFAULT_CRF
        self._codec = codec
        self._may_delay_keyframes = may_delay_keyframes
        self._target_ratio = TARGET_RATIO * (H264_BITS_PER_H265_BIT if (codec, camera_codec) == ("h264", "hevc") else 1)
        self._camera_bytes = self._output_bytes = self._psnr_sum_db = self._psnr_weight = 0.0
        self._last_keyframe_s = -math.inf
        self._decoder: av.VideoCodecContext | None = None
        self._decoded_count = self._decoded_bytes = 0

    def close(self) -> None:
        self._decoder = None
        self._last_keyframe_s = -math.inf

    def count_camera_bytes(self, byte_count: int) -> None:
        self._camera_bytes += byte_count

    def record_packet(self, packet: av.Packet, original: Frame) -> None:
        crf_offset = self.crf - DEFAULT_CRF
        if packet.is_keyframe:
            is_near_limit = crf_offset or not self._output_bytes or self._compute_bitrate_crf() > DEFAULT_CRF + 0.5
            self._decoder = (
                (self._decoder or open_decoder(CodecParameters(self._codec, None), False)) if is_near_limit else None
            )
            self._decoded_count = self._decoded_bytes = 0
        self._output_bytes += packet.size * 2 ** (crf_offset / CRF_PER_HALVING)
        if self._decoded_count >= MIN_DECODED_FRAMES and self._decoded_bytes > MAX_DECODED_BYTES:
            return
        for decoded in self._decoder.decode(packet) if self._decoder else ():
            self._decoded_count = self._decoded_count + 1
            self._decoded_bytes = self._decoded_bytes + packet.size
            if self._decoded_count % PSNR_INTERVAL_FRAMES == MIN_DECODED_FRAMES:
                self._psnr_sum_db += (
                    compute_psnr(Frame.from_native(decoded).yuv, original.yuv) + crf_offset / CRF_PER_DB
                )
                self._psnr_weight += 1

    def schedule_keyframe(self, time_s: float, is_due: bool, is_camera_keyframe: bool) -> bool:
        """True for a key frame. At a raised CRF they align with the camera's, where the whole frame changes anyway."""
        if is_due and self._output_bytes:
            self._update_target_crf()
        if self.crf > DEFAULT_CRF and self._may_delay_keyframes:
            is_urgent = is_due and abs(self._target_crf - self.crf) >= URGENT_CRF_STEP
            is_due = is_urgent or time_s - self._last_keyframe_s >= (
                MIN_KEYFRAME_S if is_camera_keyframe else MAX_KEYFRAME_S
            )
        if is_due:
            self._last_keyframe_s = time_s
            self.crf = self._target_crf
        return is_due

    def _compute_bitrate_crf(self) -> float:
        return DEFAULT_CRF + CRF_PER_HALVING * math.log2(
            self._output_bytes / (self._target_ratio * self._camera_bytes + 1)
        )

    def _update_target_crf(self) -> None:
        margin_db = self._psnr_sum_db / self._psnr_weight - TARGET_DB if self._psnr_weight > 0.1 else 0
        target_crf = min(self._compute_bitrate_crf(), DEFAULT_CRF + margin_db * CRF_PER_DB, MAX_CRF)
        if abs(target_crf - self._target_crf) > 0.75:
            self._target_crf = max(DEFAULT_CRF, round(target_crf))
        self._camera_bytes = self._camera_bytes * BYTES_DECAY
        self._output_bytes = self._output_bytes * BYTES_DECAY
        self._psnr_sum_db = self._psnr_sum_db * PSNR_DECAY
        self._psnr_weight = self._psnr_weight * PSNR_DECAY
