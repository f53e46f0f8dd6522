"""Every setting, with its default and its limits. `undome.example.yaml` explains them."""

import ipaddress
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from undome.choices import BackendName
from undome.config.address import RtspAddress
from undome.filter.options import STRENGTH, Area, Mode, Options

CREDENTIAL_SYMBOLS = "!$()*+.;<=>[]^_-{}@#&"
MAX_CORNERS = 100
DEVICE_PATH = "/onvif/device_service"  # recorders store it, so it must never change


def _parse_address(value: Any) -> RtspAddress:
    return value if isinstance(value, RtspAddress) else RtspAddress.parse(str(value))


def _parse_bitrate(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([km]?)(?:bps|b/s|bit/s)?", str(value).strip(), re.IGNORECASE)
    rate = match and float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2].lower()]
    if not rate or not 32e3 <= rate <= 200e6:
        raise ValueError("must be from 32k to 200M, written like 4M or 800k")
    return round(rate)


def _resolve_relative_path(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or {}).get("base_directory", Path()) / path.expanduser()).absolute()


def _validate_camera_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}", name):
        raise ValueError("a camera's name is part of its URL, so it must be 1 to 48 of A-Z, a-z, 0-9, - and _")
    return name


def _parse_area(value: Any) -> Area:
    """Selects the shape manually, since a union would report errors for both shapes."""
    try:
        area = (_POLYGON if isinstance(value[0], list | tuple) else _RECTANGLE).validate_python(value)
    except ValidationError, LookupError, TypeError:
        raise ValueError(
            f"must be [left, top, right, bottom], or 3 to {MAX_CORNERS} corners as [[x, y], [x, y], [x, y]]. "
            "Each number is a fraction of the frame, from 0 to 1"
        ) from None
    if isinstance(area[0], float) and (area[0] >= area[2] or area[1] >= area[3]):
        raise ValueError("must be [left, top, right, bottom], with left before right and top before bottom")
    return cast(Area, area)


def _convert_off_to_none(value: Any) -> Any:
    """Lets a camera disable a section that it would inherit from `defaults`."""
    return None if str(value).lower() in ("false", "off", "no") else value


def _normalize_listen_host(host: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        raise ValueError("must be an IP address of this machine, or 0.0.0.0 for all of them") from None


def _validate_device_url(url: str) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?(/[^\s@]*)?", url, re.ASCII):
        raise ValueError(f"must look like http://HOST{DEVICE_PATH}, without credentials: the camera's are used")
    return url


Address = Annotated[RtspAddress, PlainValidator(_parse_address)]
LocalPath = Annotated[Path, AfterValidator(_resolve_relative_path)]
UnitFloat = Annotated[float, Field(ge=0, le=1)]
Port = Annotated[int, Field(ge=1, le=65535)]
Strength = Annotated[float, Field(ge=STRENGTH.min, le=STRENGTH.max)]
Areas = tuple[Annotated[Area, BeforeValidator(_parse_area)], ...]
_RECTANGLE: TypeAdapter[Any] = TypeAdapter(tuple[UnitFloat, UnitFloat, UnitFloat, UnitFloat])
_POLYGON: TypeAdapter[Any] = TypeAdapter(
    Annotated[tuple[tuple[UnitFloat, UnitFloat], ...], Field(min_length=3, max_length=MAX_CORNERS)]
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)

    @field_validator("backend", "transport", "mode", "codecs", "codec", "preset", mode="before", check_fields=False)
    @classmethod
    def _normalize_case(cls, choice: Any) -> Any:
        return choice.lower() if isinstance(choice, str) else choice


class Listener(Section):
    host: Annotated[str, AfterValidator(_normalize_listen_host)] = "127.0.0.1"
    port: Port

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    @property
    def local_host(self) -> str:
        """The address at which local clients connect."""
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)

    def get_advertised_host(self, client_host: str | None) -> str:
        """The host to put in URLs for a client that addressed this server as `client_host`."""
        return client_host if client_host and self.host != self.local_host else self.local_host


class RtspListener(Listener):
    port: Port = 8654


class HttpListener(Listener):
    port: Port = 8680


class Login(Section):
    username: str = ""
    password_file: LocalPath | None = None
    password: SecretStr | None = Field(default=None, validate_default=True)

    @field_validator("password", "admin_password", check_fields=False)
    @classmethod
    def _load_password_file(cls, password: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if (path := info.data.get(f"{info.field_name}_file")) is None:
            return password
        if password is not None:
            raise ValueError(f"set either {info.field_name} or {info.field_name}_file")
        try:
            return SecretStr(path.read_text("utf-8-sig").rstrip("\r\n"))
        except (OSError, UnicodeError) as error:
            raise ValueError(
                f"cannot read {path} as UTF-8 text ({getattr(error, 'strerror', 'another encoding')})"
            ) from None

    @property
    def secret(self) -> str:
        return self.password.get_secret_value() if self.password else ""


class Auth(Login):
    username: str = "undome"
    admin_password_file: LocalPath | None = None
    admin_password: SecretStr | None = Field(default=None, validate_default=True)

    @property
    def admin_secret(self) -> str:
        return self.admin_password.get_secret_value() if self.admin_password else ""

    @model_validator(mode="after")
    def _validate_admin_password(self) -> Self:
        if self.admin_password is not None and self.admin_secret in ("", self.secret):
            raise ValueError("admin_password must be neither empty nor the password, which recorders hold")
        return self

    @model_validator(mode="after")
    def _validate_digest_characters(self) -> Self:
        """Old recorders require Digest, for which MediaMTX accepts only these characters."""
        allowed = re.compile(f"[A-Za-z0-9{re.escape(CREDENTIAL_SYMBOLS)}]+")
        if not allowed.fullmatch(self.username) or (self.password is not None and not allowed.fullmatch(self.secret)):
            raise ValueError(f"the username and password take one or more of A-Z, a-z, 0-9 and {CREDENTIAL_SYMBOLS}")
        if self.username == "any":
            raise ValueError("the username `any` would let everyone in. Choose another")
        return self


class Encoding(Section):
    codec: Literal["h264", "h265", "camera"] = "h264"
    preset: Literal["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow"] = "superfast"
    crf: int | None = Field(default=None, ge=1, le=51)
    bitrate: Annotated[int, BeforeValidator(_parse_bitrate)] | None = None
    keyframe_s: float | None = Field(default=None, ge=0.1, le=60)
    height: int | None = Field(default=None, ge=64, le=4320)
    fps: float | None = Field(default=None, ge=0.5, le=240)


class SubEncoding(Encoding):
    height: int | None = Field(default=360, ge=64, le=4320)


class Onvif(Section):
    port: Port
    host: Annotated[str, AfterValidator(_normalize_listen_host)] | None = None  # defaults to rtsp.host
    camera: Annotated[str, AfterValidator(_validate_device_url)] | None = Field(default=None, repr=False)

    def resolve_listener(self, rtsp: Listener) -> Listener:
        return Listener(host=self.host or rtsp.host, port=self.port)


class Camera(Login):
    url: Address
    transport: Literal["tcp", "udp"] = "tcp"
    mode: Mode = Options.mode
    strength: Strength = Options.strength
    veils: bool = Options.veils
    model: LocalPath | None = None
    untouched: Areas = Options.untouched
    codecs: Literal["auto", "software"] = "auto"
    no_signal_s: float = Field(default=10, ge=0)
    passthrough: bool = True
    encoder: Encoding = Encoding()
    sub: Annotated[SubEncoding | None, BeforeValidator(_convert_off_to_none)] = None
    publish: Address | None = None
    publish_raw: Address | None = None
    onvif: Onvif | None = None

    @property
    def source(self) -> RtspAddress:
        return replace(self.url, username=self.username or self.url.username, password=self.secret or self.url.password)

    @property
    def options(self) -> Options:
        return Options(**{name: value for name, value in self if hasattr(Options, name)})

    @property
    def secrets(self) -> list[str]:
        addresses = (self.source, self.url, self.publish, self.publish_raw)
        return [secret for address in addresses if address for secret in address.secrets]


class History(Section):
    days: int = Field(default=30, ge=0, le=3650)
    megabytes: int = Field(default=200, ge=1, le=100_000)


class Config(Section):
    rtsp: RtspListener = RtspListener()
    http: HttpListener = HttpListener()
    auth: Auth = Auth()
    history: History = History()
    backend: BackendName = BackendName.AUTO
    model: LocalPath | None = None
    mediamtx: LocalPath | None = None
    cameras: dict[Annotated[str, AfterValidator(_validate_camera_name)], Camera] = {}

    @property
    def secrets(self) -> list[str]:
        return [
            self.auth.secret,
            self.auth.admin_secret,
            *(secret for camera in self.cameras.values() for secret in camera.secrets),
        ]
