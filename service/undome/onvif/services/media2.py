"""The subset of the Media2 service that adding a camera requires. Only Media2 can describe an H.265 stream."""

from undome.onvif import names, soap
from undome.onvif.device import Device
from undome.onvif.elements import Content, Element, build_element, build_fields, build_tt_fields, find_elements
from undome.onvif.services import profiles
from undome.onvif.services.call import Call, OperationRegistry
from undome.onvif.services.media import CONFIGURATION_TYPES
from undome.onvif.services.profiles import ProfileSet, build_configuration, build_fixed_range
from undome.relay.spec import StreamFormat

operations = OperationRegistry("tr2")
VIDEO_ENCODINGS = {"h264": ("H264", profiles.H264_PROFILE), "hevc": ("H265", "Main")}
AUDIO_ENCODINGS = {"pcm_mulaw": "PCMU", "pcm_alaw": "PCMA", "aac": "MP4A-LATM"}  # else G726


def is_service_needed(device: Device) -> bool:
    """Recorders prefer Media2 when it is offered, but the Media service is better tested."""
    return any(encoding and encoding.codec != "h264" for encoding in (device.camera.encoder, device.camera.sub))


def build_capabilities() -> Element:
    supported = " ".join((*CONFIGURATION_TYPES, "PTZ"))
    limits = {"MaximumNumberOfProfiles": str(len(names.PROFILE_STREAMS)), "ConfigurationsSupported": supported}
    streaming = build_element("tr2:StreamingCapabilities", RTSPStreaming=True, RTPMulticast=False, RTP_RTSP_TCP=True)
    return build_element(
        "tr2:Capabilities", build_element("tr2:ProfileCapabilities", **limits), streaming, SnapshotUri=True
    )


operations.register_static(build_capabilities, "GetServiceCapabilities")
operations.register_static(lambda: None, "GetMetadataConfigurations", "GetAnalyticsConfigurations", "GetOSDs")
operations.register_static(
    lambda: None,
    *(f"Set{kind}Configuration" for kind in CONFIGURATION_TYPES),
    "AddConfiguration",
    "SetSynchronizationPoint",
)


def _build_video_encoder(name: str, token: str, stream: StreamFormat) -> Element:
    encoding, profile = VIDEO_ENCODINGS[stream.codec]
    rate = build_tt_fields(
        FrameRateLimit=profiles.get_frame_rate(stream), BitrateLimit=profiles.get_bitrate_kbps(stream)
    )
    settings = build_tt_fields(
        Encoding=encoding, Resolution=profiles.build_resolution(stream), RateControl=rate, Quality=profiles.QUALITY
    )
    return build_configuration(name, token, 1, settings, GovLength=stream.gop, Profile=profile)


def _build_audio_encoder(profile_set: ProfileSet, name: str) -> Element | None:
    if not profile_set.audio:
        return None
    bitrate, sample_rate = profile_set.audio_rates
    settings = build_tt_fields(
        Encoding=AUDIO_ENCODINGS.get(profile_set.audio.codec, "G726"), Bitrate=bitrate, SampleRate=sample_rate
    )
    return build_configuration(name, names.AUDIO_ENCODER, len(profile_set.streams), settings)


@operations("GetProfiles")
async def _get_profiles(call: Call) -> Content:
    requested_token = call.get_argument("Token") and call.get_profile_token("Token")
    profile_set = await ProfileSet.from_call(call)
    types = {(item.text or "").strip() for item in find_elements(call.operation, "tr2:Type")}
    profile_elements = []
    for token, stream in profile_set.streams.items():
        by_type = {
            "VideoSource": profile_set.build_video_source("tr2:VideoSource"),
            "AudioSource": profile_set.build_audio_source("tr2:AudioSource"),
            "VideoEncoder": _build_video_encoder("tr2:VideoEncoder", token, stream),
            "AudioEncoder": _build_audio_encoder(profile_set, "tr2:AudioEncoder"),
            "PTZ": await profile_set.build_ptz_configuration("tr2:PTZ"),
        }
        configurations = [candidate for kind, candidate in by_type.items() if types & {"All", kind}]
        if requested_token in (token, ""):
            content = build_fields("tr2", Name=token, Configurations=configurations or None)
            profile_elements.append(build_element("tr2:Profiles", content, token=token, fixed=True))
    return profile_elements


@operations("GetVideoSourceConfigurations")
async def _get_video_source_configurations(call: Call) -> Content:
    return (await ProfileSet.from_call(call)).build_video_source("tr2:Configurations")


@operations("GetAudioSourceConfigurations")
async def _get_audio_source_configurations(call: Call) -> Content:
    return (await ProfileSet.from_call(call)).build_audio_source("tr2:Configurations")


@operations("GetVideoEncoderConfigurations")
async def _get_video_encoder_configurations(call: Call) -> Content:
    return [
        _build_video_encoder("tr2:Configurations", *item)
        for item in (await ProfileSet.from_call(call)).select_streams().items()
    ]


@operations("GetAudioEncoderConfigurations")
async def _get_audio_encoder_configurations(call: Call) -> Content:
    return _build_audio_encoder(await ProfileSet.from_call(call), "tr2:Configurations")


@operations("GetVideoSourceConfigurationOptions")
async def _get_video_source_options(call: Call) -> Content:
    return build_fields("tr2", Options=(await ProfileSet.from_call(call)).build_video_source_options())


@operations("GetVideoEncoderConfigurationOptions")
async def _get_video_encoder_options(call: Call) -> Content:
    return [
        build_element(
            "tr2:Options",
            build_tt_fields(
                Encoding=VIDEO_ENCODINGS[stream.codec][0], QualityRange=build_fixed_range(profiles.QUALITY)
            ),
            build_tt_fields(
                ResolutionsAvailable=profiles.build_resolution(stream),
                BitrateRange=build_fixed_range(profiles.get_bitrate_kbps(stream)),
            ),
            GovLengthRange=f"{stream.gop} {stream.gop}",
            FrameRatesSupported=profiles.get_frame_rate(stream),
            ProfilesSupported=VIDEO_ENCODINGS[stream.codec][1],
        )
        for stream in (await ProfileSet.from_call(call)).select_streams().values()
    ]


@operations("GetStreamUri")
async def _get_stream_uri(call: Call) -> Content:
    if call.get_argument("Protocol") not in ("RtspUnicast", "RTSP", ""):
        raise soap.create_argument_fault("undome supports only unicast RTSP over TCP.", "ter:InvalidStreamSetup")
    return build_fields("tr2", Uri=profiles.build_stream_uri(call))


@operations("GetSnapshotUri")
async def _get_snapshot_uri(call: Call) -> Content:
    return build_fields("tr2", Uri=profiles.build_snapshot_uri(call))
