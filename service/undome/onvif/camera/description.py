"""Discovers the real camera's service endpoints, and the profile that matches undome's stream."""

from dataclasses import dataclass
from urllib.parse import parse_qsl

from undome.onvif import soap
from undome.onvif.camera.client import CameraClient, Endpoint
from undome.onvif.elements import (
    Element,
    build_element,
    build_fields,
    build_tt_fields,
    find_element,
    find_elements,
    find_text,
)

SERVICES = {"trt": "Media", "tptz": "PTZ", "timg": "Imaging", "tev": "Events"}
SOURCE_TOKEN_PATH = "tt:VideoSourceConfiguration/tt:SourceToken"
MAX_PROFILES = 128


@dataclass(frozen=True)
class CameraDescription:
    endpoints: dict[str, Endpoint]  # keyed by service prefix
    profile: str
    source: str
    ptz: Element | None  # the profile's configuration
    source_tokens: frozenset[str]  # of this video source, its configurations and its profiles
    foreign_tokens: frozenset[str]  # likewise, of the camera's other sensors or channels


def is_same_stream(configured_path: str, uri: str) -> bool:
    """Cameras add extra query parameters to the URI that they report over ONVIF."""
    reported_target = "/" + uri.partition("://")[2].partition("/")[2]
    path, _, query = configured_path.lower().partition("?")
    reported_path, _, reported_query = reported_target.lower().partition("?")
    return path.rstrip("/") == reported_path.rstrip("/") and set(parse_qsl(query)) <= set(parse_qsl(reported_query))


def _collect_tokens(profiles: list[Element]) -> frozenset[str]:
    configurations = [item for profile in profiles for item in find_elements(profile, "tt:VideoSourceConfiguration")]
    sources = (find_text(profile, SOURCE_TOKEN_PATH) for profile in profiles)
    return frozenset((*sources, *(item.get("token", "") for item in profiles + configurations))) - {""}


async def _find_stream_source(client: CameraClient, media: Endpoint, profiles: list[Element], path: str) -> str | None:
    sources = {find_text(profile, SOURCE_TOKEN_PATH) for profile in profiles}
    if len(sources) > 1:
        sources = set()
        for profile in profiles:
            setup = build_tt_fields(Stream="RTP-Unicast", Transport=build_tt_fields(Protocol="RTSP"))
            request = build_element(
                "trt:GetStreamUri", build_fields("trt", StreamSetup=setup, ProfileToken=profile.get("token"))
            )
            if is_same_stream(path, find_text(await client.call_operation(media, request), "trt:MediaUri/tt:Uri")):
                sources.add(find_text(profile, SOURCE_TOKEN_PATH))
    return sources.pop() if len(sources) == 1 else None


async def fetch_description(client: CameraClient, name: str, stream_path: str) -> CameraDescription:
    await client.synchronize_clock()
    response = await client.call_operation(
        client.device_endpoint, build_element("tds:GetCapabilities", build_element("tds:Category", "All"))
    )
    addresses = {
        prefix: find_text(response, f"tds:Capabilities/tt:{kind}/tt:XAddr") for prefix, kind in SERVICES.items()
    }
    endpoints = {
        prefix: endpoint for prefix, address in addresses.items() if (endpoint := client.parse_endpoint(address))
    }
    if not (media := endpoints.get("trt")):
        raise soap.create_action_fault("The camera has no ONVIF media service.")
    all_profiles = find_elements(
        await client.call_operation(media, request := build_element("trt:GetProfiles")), "trt:Profiles"
    )
    client.verified_call = media, request
    if not (
        profiles := [candidate for candidate in all_profiles[:MAX_PROFILES] if find_text(candidate, SOURCE_TOKEN_PATH)]
    ):
        raise soap.create_action_fault("The camera has no ONVIF profile with video. Add one in its settings.")
    if (source := await _find_stream_source(client, media, profiles, stream_path)) is None:
        raise soap.create_action_fault(  # a guess could move the wrong camera
            f"The camera has several video sources. Set cameras.{name}.url to the ONVIF stream URI of one."
        )
    source_profiles = [candidate for candidate in profiles if find_text(candidate, SOURCE_TOKEN_PATH) == source]
    profile = max(source_profiles, key=lambda candidate: find_element(candidate, "tt:PTZConfiguration") is not None)
    if (ptz := find_element(profile, "tt:PTZConfiguration")) is None or "tptz" not in endpoints:
        ptz = None
        endpoints.pop("tptz", None)
    return CameraDescription(
        endpoints,
        profile.get("token", ""),
        source,
        ptz,
        _collect_tokens(source_profiles),
        _collect_tokens(profiles) - _collect_tokens(source_profiles),
    )
