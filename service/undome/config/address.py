"""An RTSP address, with its credentials in separate fields."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

# The password extends to the last @ that precedes a host, so it also works without percent-encoding.
_URL = re.compile(
    r"(?P<scheme>rtsps?)://(?:(?P<username>[^:/]*?)(?::(?P<password>.*))?@)?"
    r"(?P<host>[\w.-]+|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?(?P<path>[/?]\S*)?",
    re.IGNORECASE,
)
# Some cameras separate their fields with _, as in /user=admin_password=X_channel=1
_SECRET_IN_PATH = re.compile(
    r"(?:pas(?:s|swd|sword)?|pwd?|psw|secret|token|auth|key)=((?:(?!_[a-z]+=)[^&/])+)", re.IGNORECASE
)
DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322}


def format_url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


@dataclass(frozen=True)
class RtspAddress:
    host: str
    port: int
    path: str = field(default="", repr=False)  # some cameras take their password in the path
    username: str = ""
    password: str = field(default="", repr=False)
    scheme: str = "rtsp"

    @classmethod
    def parse(cls, url: str) -> RtspAddress:
        match = _URL.fullmatch(url.strip())
        if not match or not url.strip().isprintable() or int(match["port"] or 0) > 65535:
            raise ValueError("must look like rtsp://HOST:PORT/PATH")
        scheme = match["scheme"].lower()
        username, password = (unquote(match[name] or "") for name in ("username", "password"))
        port = int(match["port"] or DEFAULT_PORTS[scheme])
        return cls(match["host"].strip("[]"), port, match["path"] or "", username, password, scheme)

    def with_path(self, path: str) -> RtspAddress:
        return replace(self, path=f"/{path}")

    @property
    def server(self) -> str:
        """The host and port, which are the only parts that are safe to display."""
        return f"{format_url_host(self.host)}:{self.port}"

    @property
    def url(self) -> str:
        """Includes the credentials. Pass it to FFmpeg, and never put it in a message."""
        userinfo = (
            f"{quote(self.username, safe='')}:{quote(self.password, safe='')}@"
            if self.username or self.password
            else ""
        )
        return f"{self.scheme}://{userinfo}{self.server}{self.path}"

    @property
    def fingerprint(self) -> str:
        """Identifies one stream of one camera, independently of its password."""
        return hashlib.sha256(f"{self.server}{_SECRET_IN_PATH.sub('', self.path)}".encode()).hexdigest()[:12]

    @property
    def secrets(self) -> list[str]:
        path_secrets = _SECRET_IN_PATH.findall(self.path)
        return [self.password, *path_secrets, *map(unquote, path_secrets)]
