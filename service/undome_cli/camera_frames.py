"""Reads a camera's frames for `undome capture`."""

import logging
import time
from collections.abc import Iterator

from undome.config.schema import Camera
from undome.errors import UndomeError
from undome.media.decoder import Decoder
from undome.media.frames import Frame
from undome.media.packets import EncodedPacket
from undome.relay.camera import CameraConnection
from undome.relay.camera_errors import RECONNECT_DELAYS_S, CameraError
from undome.relay.timeouts import SLOW_READ_TIMEOUT_S

log = logging.getLogger(__name__)

TIMEOUT_S = 45


def _read_undamaged_frames(name: str, camera: Camera) -> Iterator[Frame]:
    deadline_s = time.monotonic() + TIMEOUT_S
    with CameraConnection(name, camera.source, camera.transport, SLOW_READ_TIMEOUT_S) as connection:
        decoder = Decoder(name, connection.codec, try_hardware=False)
        for packet, is_audio in connection.read_packets():
            for frame, _, is_damaged in (
                () if is_audio else decoder.decode_packet(EncodedPacket(bytes(packet), 0, packet.is_keyframe, 0))
            ):
                if not is_damaged:
                    yield frame
                    deadline_s = time.monotonic() + TIMEOUT_S
            if time.monotonic() > deadline_s:
                raise CameraError(f"no whole frame came in {TIMEOUT_S} s. Shorten the camera's key-frame interval.")


def read_camera_frames(name: str, camera: Camera) -> Iterator[Frame]:
    """Yields each undamaged frame. After the first one, it reconnects through outages of up to `TIMEOUT_S`."""
    deadline_s = 0.0
    while True:
        try:
            for frame in _read_undamaged_frames(name, camera):
                yield frame
                deadline_s = time.monotonic() + TIMEOUT_S
        except CameraError as error:
            if error.is_auth_failure or time.monotonic() > deadline_s:
                raise UndomeError(f"{name}: {error.reason}") from None
            log.warning("%s: %s", name, error.reason)
            time.sleep(RECONNECT_DELAYS_S[-1])
