"""The names of the service's child processes."""

INFERENCE = "inference"
LAUNCHER = "launcher"
MEDIAMTX = "mediamtx"


def get_relay_name(camera: str) -> str:
    return f"{camera} relay"


def get_worker_name(camera: str) -> str:
    return f"{camera} worker"


def get_forwarder_name(camera: str, stream: str) -> str:
    return f"{camera}{stream} forwarder"
