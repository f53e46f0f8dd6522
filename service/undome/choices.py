"""Names that both the command line and the config accept. This module has no slow import."""

from enum import StrEnum


class BackendName(StrEnum):
    AUTO = "auto"
    TENSORRT = "tensorrt"
    CUDA = "cuda"
    TORCH = "torch"
    CPU = "cpu"


STREAM_CODECS = {"h264": "h264", "h265": "hevc"}  # maps the config's codec names to FFmpeg's


def resolve_output_codec(setting: str, camera_codec: str) -> str:
    """Resolves `setting`, the value of `encoder.codec`. `camera_codec` is FFmpeg's name for the camera's codec."""
    if setting != "camera":
        return setting
    return "h265" if camera_codec == STREAM_CODECS["h265"] else "h264"


class NetworkName(StrEnum):
    COMPACT = "compact-errnet"
    ERRNET = "errnet"
    PLAIN_ERRNET = "plain-errnet"  # with no hypercolumn
    IBCLN = "ibcln"
    RAGNET = "ragnet"
    DADNET = "dadnet"
    MULTITASK_GAN = "multitask-gan"


class RecipeName(StrEnum):
    RENDERED = "rendered"
    PLATES = "plates"
    SCREEN = "screen"
