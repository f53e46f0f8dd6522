"""The credentials for reading streams and using HTTP, and the admin credentials for changing settings."""

import logging
import secrets
from dataclasses import dataclass, field

from undome.config.schema import Config
from undome.errors import UndomeError
from undome.files import write_durably
from undome.paths import get_state_directory

log = logging.getLogger(__name__)

# Each names a setting under `auth`, and a file in the state directory.
PASSWORD = "password"
ADMIN_PASSWORD = "admin_password"


@dataclass(frozen=True)
class Credentials:
    username: str
    password: str = field(repr=False)
    generated: bool = False


def read_stored_password(name: str = PASSWORD) -> str | None:
    path = get_state_directory() / name
    try:
        return path.read_text().strip() if path.exists() else None
    except UnicodeError:
        raise UndomeError(f"{path} is damaged. Delete it to get a new password.") from None


def _load_or_generate_password(name: str) -> str:
    path = get_state_directory() / name
    try:
        if not (password := read_stored_password(name)):
            password = secrets.token_hex(12)
            write_durably(path, password + "\n", 0o600)
        return password
    except OSError as error:
        raise UndomeError(f"Cannot store a generated password in {path} ({error.strerror}). Set auth.{name}.") from None


def resolve_credentials(config: Config) -> Credentials | None:
    """None only if no password is set and all listeners are on loopback."""
    if config.auth.secret:
        return Credentials(config.auth.username, config.auth.secret)
    if config.rtsp.is_loopback and config.http.is_loopback:
        return None
    return Credentials(config.auth.username, _load_or_generate_password(PASSWORD), generated=True)


def resolve_admin_credentials(config: Config) -> Credentials | None:
    """None only if neither password is set and all listeners are on loopback."""
    if config.auth.admin_secret:
        return Credentials(config.auth.username, config.auth.admin_secret)
    if resolve_credentials(config) is None:
        return None
    try:
        return Credentials(config.auth.username, _load_or_generate_password(ADMIN_PASSWORD), generated=True)
    except UndomeError as error:  # not fatal, since video does not need the admin password
        log.warning("%s Until then, settings cannot be changed over HTTP.", error)
        return Credentials(config.auth.username, secrets.token_hex(12))
