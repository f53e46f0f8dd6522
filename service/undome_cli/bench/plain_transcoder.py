"""The baseline for a proxy: only decodes and encodes, with undome's settings, in one process."""

import time
from dataclasses import dataclass
from typing import Literal

from undome.config.address import RtspAddress
from undome.config.schema import Encoding
from undome.media.decoder import Decoder
from undome.media.encoding import DEFAULT_CRF
from undome.media.packets import TICKS_PER_S, EncodedPacket
from undome.parent import Parent
from undome.relay.camera import CameraConnection
from undome.relay.messages import MAIN
from undome.relay.publisher import PublisherConnection
from undome.relay.tracks import EncodedTrack, TrackLayout
from undome.worker.output import Output


@dataclass(frozen=True)
class TranscoderSpec:
    source: RtspAddress
    target: RtspAddress
    fps: int
    codec: Literal["h264", "h265"]


def run_transcoder(spec: TranscoderSpec, parent: Parent) -> None:
    output = Output(
        "plain", MAIN, Encoding(codec=spec.codec, crf=DEFAULT_CRF), try_hardware=False, get_mark=lambda: "plain"
    )
    connection = None
    with CameraConnection("plain", spec.source, "tcp") as camera:
        decoder = Decoder("plain", camera.codec, try_hardware=False)
        for number, (packet, _) in enumerate(camera.read_packets()):
            camera_packet = EncodedPacket(
                bytes(packet), number * TICKS_PER_S // spec.fps, packet.is_keyframe, time.monotonic()
            )
            for frame, ticks, _ in decoder.decode_packet(camera_packet):
                for encoded in output.encode(frame, ticks, camera_packet.arrived_s, spec.fps):
                    layout = TrackLayout(EncodedTrack(encoded.codec, encoded.size), None)
                    connection = connection or PublisherConnection("plain", spec.target, layout, False, ticks)
                    connection.write_packet(encoded.packet)
                    if encoded.packet.is_keyframe:
                        parent.send_report(True)
