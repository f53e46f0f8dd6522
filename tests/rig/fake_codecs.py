"""Fakes of NVENC, Quick Sync and NVDEC: software codecs that imitate their behaviour and their faults.

Options and pixel formats are checked against FFmpeg's tables for the real codec. Passing with these does not show that
a real driver accepts them. Run as a script, it is `undome.media.codec_probe` on such a host.
"""

import os
import signal
import sys
import time
from types import SimpleNamespace

import av
import numpy as np

from undome.media import codec_checks, codec_probe, decoder, encoding

OPEN_ENCODER = encoding.open_live_encoder
OPEN_DECODER = decoder.open_decoder


def create_real_encoder(name, settings, reference_frame, fps):
    """Returns the real encoder, configured by the product and not opened."""
    real = av.CodecContext.create(name, "w")
    encoding.configure_encoder(real, settings, reference_frame, fps, live=True)
    supported = real.supported_options
    assert real.options.keys() <= {option.name for option in (*supported.generic, *supported.private)}
    assert real.pix_fmt in [video_format.name for video_format in real.codec.video_formats]
    return real


class FakeEncoder:
    def __init__(self, host, name, settings, reference_frame, fps, *extra):
        self._host = host
        self._name = name
        self._delayed_packets = []
        self.pix_fmt = create_real_encoder(name, settings, reference_frame, fps).pix_fmt
        self._real = OPEN_ENCODER(
            encoding.SOFTWARE["h264" if "h264" in name else "h265"], settings, reference_frame, fps, *extra
        )

    def encode(self, frame):
        assert frame.format.name == self.pix_fmt
        fault = self._host.inject_fault(self._name)
        if fault == "swapped chroma":
            y, u, v = np.split(
                frame.to_ndarray(format="yuv420p").ravel(), np.array([4, 5]) * frame.width * frame.height // 4
            )
            corrupted = av.VideoFrame.from_ndarray(np.concatenate([y, v, u]).reshape(-1, frame.width), "yuv420p")
            corrupted.pts = frame.pts
            corrupted.time_base = frame.time_base
            corrupted.pict_type = frame.pict_type
            frame = corrupted
        if fault == "no key frames":
            frame.pict_type = av.video.frame.PictureType.NONE
        packets = self._real.encode(frame)
        if fault == "delay":
            packets, self._delayed_packets = self._delayed_packets, packets
        return packets


class FakeDecoder:
    """Like NVDEC, it outputs NV12 and never flags a frame as corrupt."""

    def __init__(self, host, codec):
        self._host = host
        self._real = OPEN_DECODER(codec, hardware=False)
        self.sample_aspect_ratio = None

    def decode(self, packet):
        is_black = self._host.inject_fault("nvdec") == "black"
        frames = []
        for decoded in self._real.decode(packet):
            y, chroma = np.split(decoded.to_ndarray(), [decoded.height])
            nv12 = np.vstack([y * (not is_black), chroma.reshape(2, -1).T.reshape(-1, decoded.width)])
            frames.append(frame := av.VideoFrame.from_ndarray(nv12, "nv12"))
            for name in ("pts", "colorspace", "color_range", "color_primaries", "color_trc"):
                setattr(frame, name, getattr(decoded, name))
        return frames


class FakeHost:
    """`faults` maps each codec of the host to its fault, or to None. It may be changed later."""

    def __init__(self, patch, faults):
        self.faults = faults
        patch.setattr(
            codec_checks, "find_missing_requirement", lambda name: None if name in self.faults else "not present"
        )
        patch.setattr(encoding, "open_live_encoder", self._open_encoder)
        for module in (decoder, codec_probe):
            patch.setattr(module, "open_decoder", self._open_decoder)

    def inject_fault(self, name):
        match fault := self.faults[name]:
            case "busy":
                raise av.error.MemoryError(12, "out of sessions")
            case "not built":
                av.CodecContext.create("no_such_codec", "w")
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(60)
        return fault

    def _open_encoder(self, name, *arguments):
        if name in encoding.SOFTWARE.values():
            return OPEN_ENCODER(name, *arguments)
        self.inject_fault(name)
        return FakeEncoder(self, name, *arguments)

    def _open_decoder(self, codec, hardware, **extra):
        return FakeDecoder(self, codec) if hardware else OPEN_DECODER(codec, hardware, **extra)


if __name__ == "__main__":
    _, fault, name = sys.argv
    FakeHost(SimpleNamespace(setattr=setattr), {name: fault})
    print("libva info: a driver's log line", codec_probe.probe_codec(name), sep="\n")
