"""MediaMTX as undome's RTSP server: RTSP over TCP and nothing else, and only undome may publish."""

import json
import secrets
from pathlib import Path
from typing import Any

from undome.config.access import Credentials
from undome.config.address import RtspAddress, format_url_host
from undome.config.schema import Listener
from undome.relay import rtsp_probe
from undome.runtime import entry_points, ports
from undome.runtime.child import Task
from undome.runtime.mediamtx_log import MediaMtxLog
from undome.runtime.supervisor import Job

PROBE_TIMEOUT_S = 0.5
PUBLISHER_USERNAME = "undome-publisher"
PUBLISH_PERMISSION = {"action": "publish"}
READ_PERMISSION = {"action": "read"}


class MediaMtx:
    def __init__(self, binary: Path, listener: Listener, reader_credentials: Credentials | None) -> None:
        ports.open_listener(listener, "rtsp.port or .host").close()
        self._binary = binary
        self.publish_address = RtspAddress(
            listener.local_host, listener.port, "", PUBLISHER_USERNAME, secrets.token_hex(16)
        )
        reader = (
            {"user": reader_credentials.username, "pass": reader_credentials.password}
            if reader_credentials
            else {"user": "any"}
        )
        self.settings: dict[str, Any] = {
            "logLevel": "info",
            **dict.fromkeys(("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"), False),
            "rtspAddress": f"{format_url_host(listener.host)}:{listener.port}",
            "rtspTransports": ["tcp"],
            "rtspAuthMethods": ["basic", "digest"],
            "writeQueueSize": 4096,  # one 4K key frame has more packets than the default queue holds
            "authInternalUsers": [
                {
                    "user": PUBLISHER_USERNAME,
                    "pass": self.publish_address.password,
                    "permissions": [PUBLISH_PERMISSION, READ_PERMISSION],
                },
                {**reader, "permissions": [READ_PERMISSION]},
            ],
            "paths": {"all_others": {}},
        }

    def build_job(self, directory: Path, name: str, heartbeat_timeout_s: float) -> Job:
        """`directory` must be private: the config file written there contains the passwords."""
        spec = entry_points.MediaMtxSpec(
            self._binary, directory / f"{name}.yml", json.dumps(self.settings), MediaMtxLog().path
        )
        task = Task(name, entry_points.run_mediamtx, spec)
        return Job(
            task,
            heartbeat_timeout_s,
            lambda: rtsp_probe.is_responding(self.publish_address, PROBE_TIMEOUT_S),
            stops_last=True,
        )
