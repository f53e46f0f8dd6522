"""The stream descriptions shared by the Media and Media2 services."""

import math
from dataclasses import dataclass
from typing import Self

from undome.onvif import names, soap
from undome.onvif.elements import Content, Element, build_element, build_tt_fields
from undome.onvif.services.call import Call
from undome.relay.spec import AudioFormat, StreamFormat
from undome.runtime.status import get_stream_urls

AUDIO_ENCODINGS = {"pcm_mulaw": "G711", "pcm_alaw": "G711", "adpcm_g726": "G726", "adpcm_g726le": "G726", "aac": "AAC"}
QUALITY = 5  # the scale is device-defined, and undome's has this single value
H264_PROFILE = "High"  # the highest that a decoder must support. Passthrough packets may use a lower profile
SESSION_TIMEOUT = "PT60S"  # MediaMTX's


def build_resolution(stream: StreamFormat) -> list[Element]:
    return build_tt_fields(Width=stream.size[0], Height=stream.size[1])


def get_frame_rate(stream: StreamFormat) -> int:
    return max(1, round(stream.fps))


def get_bitrate_kbps(stream: StreamFormat) -> int:
    return math.ceil(stream.bitrate / 1000)


def build_fixed_range(value: int) -> list[Element]:
    """A range that contains only `value`."""
    return build_tt_fields(Min=value, Max=value)


def build_disabled_multicast() -> list[Element]:
    return build_tt_fields(
        Multicast=build_tt_fields(
            Address=build_tt_fields(Type="IPv4", IPv4Address="0.0.0.0"), Port=0, TTL=0, AutoStart=False
        )
    )


def build_configuration(name: str, token: str, use_count: int, *content: Content, **attributes: str | int) -> Element:
    return build_element(name, build_tt_fields(Name=token, UseCount=use_count), content, token=token, **attributes)


def build_stream_uri(call: Call) -> str:
    device = call.device
    rtsp = call.device.service.config.rtsp
    urls = get_stream_urls(device.name, device.camera, rtsp.get_advertised_host(call.host), rtsp.port)
    return urls["cleaned"] + device.profiles[call.get_profile_token()]


def build_snapshot_uri(call: Call) -> str:
    return call.build_url(names.SNAPSHOT_PATH + call.get_profile_token())


def create_no_config_fault(token: str) -> soap.FaultError:
    return soap.create_argument_fault(f"Unknown ConfigurationToken {token[:64]!r}.", "ter:NoConfig")


@dataclass(frozen=True)
class ProfileSet:
    streams: dict[str, StreamFormat]  # by token
    call: Call

    @classmethod
    async def from_call(cls, call: Call) -> Self:
        if names.MAIN_PROFILE not in (streams := await call.device.wait_for_formats()):
            raise soap.create_action_fault(
                "The camera has sent no video yet, so its format is unknown. See the dashboard."
            )
        return cls(streams, call)

    @property
    def main(self) -> StreamFormat:
        return self.streams[names.MAIN_PROFILE]

    @property
    def audio(self) -> AudioFormat | None:
        """None unless ONVIF defines a name for the codec."""
        return self.main.audio if self.main.audio and self.main.audio.codec in AUDIO_ENCODINGS else None

    @property
    def audio_rates(self) -> tuple[int, int]:
        """In kbit/s and kHz. RTSP does not declare AAC's bit rate."""
        assert self.audio
        return round((self.audio.bitrate or 0) / 1000), round(self.audio.sample_rate / 1000)

    def select_streams(self) -> dict[str, StreamFormat]:
        """The streams that the request selects by profile token or encoder token, or else all of them."""
        if token := self.call.get_argument("ConfigurationToken"):
            if token not in self.streams:
                raise create_no_config_fault(token)
        elif self.call.get_argument("ProfileToken"):
            token = self.call.get_profile_token()
        return {name: stream for name, stream in self.streams.items() if token in (name, "")}

    def build_video_source(self, name: str) -> Element:
        bounds = build_element("tt:Bounds", x=0, y=0, width=self.main.size[0], height=self.main.size[1])
        source = build_tt_fields(SourceToken=names.VIDEO_SOURCE)
        return build_configuration(name, names.VIDEO_SOURCE_CONFIGURATION, len(self.streams), source, bounds)

    def build_video_source_options(self) -> list[Element]:
        width, height = self.main.size
        bounds = build_tt_fields(
            XRange=build_fixed_range(0),
            YRange=build_fixed_range(0),
            WidthRange=build_fixed_range(width),
            HeightRange=build_fixed_range(height),
        )
        return build_tt_fields(BoundsRange=bounds, VideoSourceTokensAvailable=names.VIDEO_SOURCE)

    def build_audio_source(self, name: str) -> Element | None:
        source = build_tt_fields(SourceToken=names.AUDIO_SOURCE)
        return (
            build_configuration(name, names.AUDIO_SOURCE_CONFIGURATION, len(self.streams), source)
            if self.audio
            else None
        )

    async def build_ptz_configuration(self, name: str) -> Element | None:
        """The real camera's PTZ configuration, with its original tokens."""
        description = await self.call.device.get_camera_description()
        link = self.call.device.link
        return (
            link.redactor.redact_element(description.ptz, name)
            if link and description and description.ptz is not None
            else None
        )
