"""Error messages for camera failures, and their retry delays."""

import errno

import av

from undome.config.address import RtspAddress
from undome.errors import UndomeError
from undome.relay import rtsp_probe
from undome.relay.spec import AUTH_RETRY_S

RECONNECT_DELAYS_S = (0.05, 0.25, 0.5, 1.0)
MISCONFIGURED_RETRY_S = 15.0  # for errors that persist until a camera setting is changed
PROBE_TIMEOUT_S = 3.0


class CameraError(UndomeError):
    def __init__(self, reason: str, is_auth_failure: bool = False, min_retry_s: float = 0) -> None:
        super().__init__(
            reason + (" Next try in 5 min, so that it does not lock the account." if is_auth_failure else "")
        )
        self.reason = reason
        self.is_auth_failure = is_auth_failure
        self.min_retry_s = AUTH_RETRY_S if is_auth_failure else min_retry_s


def format_timeout_message(name: str, address: RtspAddress, transport: str) -> str:
    return f"no video came from {address.server} in time. Check the cable, and cameras.{name}.transport ({transport})."


def translate_error(error: av.FFmpegError, name: str, address: RtspAddress, transport: str) -> CameraError:
    """Uses only the error code, because FFmpeg's message quotes the URL with its password."""
    setting = f"cameras.{name}"
    if isinstance(error, av.HTTPUnauthorizedError) and (
        digest := rtsp_probe.find_unsupported_digest(address, PROBE_TIMEOUT_S)
    ):
        advice = "No password was sent. In the camera's security settings, set the RTSP digest to SHA-256 or MD5."
        return CameraError(
            f"the camera asks for a login by {digest}, which FFmpeg cannot give. {advice}", False, MISCONFIGURED_RETRY_S
        )
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        status_code = 401 if isinstance(error, av.HTTPUnauthorizedError) else 403
        return CameraError(
            f"the camera refused the password ({status_code}). Check {setting}.password.", is_auth_failure=True
        )
    if isinstance(error, av.HTTPNotFoundError | av.HTTPBadRequestError):
        return CameraError(f"the camera has no stream at that path. Check {setting}.url.")
    if isinstance(error, av.ExitError | TimeoutError):
        return CameraError(format_timeout_message(name, address, transport))
    if error.errno == errno.EPROTONOSUPPORT:
        other_transport = "udp" if transport == "tcp" else "tcp"
        return CameraError(f"the camera refused {transport.upper()}. Set {setting}.transport to {other_transport}.")
    return CameraError(
        f"cannot read from {address.server} ({error.strerror}). Check that the camera is on, and {setting}.url."
    )
