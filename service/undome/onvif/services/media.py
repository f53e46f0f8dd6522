"""The Media service of Profile S."""

from collections.abc import Callable

from undome.onvif import names, soap
from undome.onvif.elements import Content, Element, build_element, build_fields, build_tt_fields, find_text
from undome.onvif.services import profiles
from undome.onvif.services.call import Call, OperationRegistry
from undome.onvif.services.profiles import AUDIO_ENCODINGS, ProfileSet, build_configuration, build_fixed_range
from undome.relay.spec import StreamFormat

operations = OperationRegistry("trt")
TRANSPORTS = {"RTPMulticast": False, "RTP_TCP": False, "RTP_RTSP_TCP": True}
CONFIGURATION_TYPES = "VideoSource", "VideoEncoder", "AudioSource", "AudioEncoder"


def build_capabilities() -> Element:
    limits = build_element("trt:ProfileCapabilities", MaximumNumberOfProfiles=len(names.PROFILE_STREAMS))
    return build_element(
        "trt:Capabilities", limits, build_element("trt:StreamingCapabilities", **TRANSPORTS), SnapshotUri=True
    )


operations.register_static(build_capabilities, "GetServiceCapabilities")
operations.register_static(
    lambda: None,
    *("GetAudioOutputs", "GetAudioOutputConfigurations", "GetAudioDecoderConfigurations", "GetOSDs"),
    *("GetMetadataConfigurations", "GetCompatibleMetadataConfigurations", "GetVideoAnalyticsConfigurations"),
)
# Recorders call these while adding a camera, and abort on a fault. Only undome's config changes a stream.
operations.register_static(
    lambda: None,
    *(f"{verb}{kind}Configuration" for verb in ("Set", "Add") for kind in CONFIGURATION_TYPES),
    *("AddPTZConfiguration", "SetSynchronizationPoint"),
)


def _build_video_encoder(name: str, token: str, stream: StreamFormat) -> Element | None:
    """This service cannot express H.265, so only Media2 describes such a stream."""
    if stream.codec != "h264":
        return None
    rate = build_tt_fields(
        FrameRateLimit=profiles.get_frame_rate(stream),
        EncodingInterval=1,
        BitrateLimit=profiles.get_bitrate_kbps(stream),
    )
    return build_configuration(
        name,
        token,
        1,
        build_tt_fields(
            Encoding="H264", Resolution=profiles.build_resolution(stream), Quality=profiles.QUALITY, RateControl=rate
        ),
        build_tt_fields(H264=build_tt_fields(GovLength=stream.gop, H264Profile=profiles.H264_PROFILE)),
        profiles.build_disabled_multicast(),
        build_tt_fields(SessionTimeout=profiles.SESSION_TIMEOUT),
    )


def _build_audio_encoder(profile_set: ProfileSet, name: str) -> Element | None:
    if not profile_set.audio:
        return None
    bitrate, sample_rate = profile_set.audio_rates
    settings = build_tt_fields(
        Encoding=AUDIO_ENCODINGS[profile_set.audio.codec], Bitrate=bitrate, SampleRate=sample_rate
    )
    session = profiles.build_disabled_multicast(), build_tt_fields(SessionTimeout=profiles.SESSION_TIMEOUT)
    return build_configuration(name, names.AUDIO_ENCODER, len(profile_set.streams), settings, session)


async def _build_profile(profile_set: ProfileSet, name: str, token: str) -> Element:
    return build_element(
        name,
        build_tt_fields(Name=token),
        profile_set.build_video_source("tt:VideoSourceConfiguration"),
        profile_set.build_audio_source("tt:AudioSourceConfiguration"),
        _build_video_encoder("tt:VideoEncoderConfiguration", token, profile_set.streams[token]),
        _build_audio_encoder(profile_set, "tt:AudioEncoderConfiguration"),
        await profile_set.build_ptz_configuration("tt:PTZConfiguration"),
        token=token,
        fixed=True,
    )


@operations("GetProfiles")
async def _get_profiles(call: Call) -> Content:
    profile_set = await ProfileSet.from_call(call)
    return [await _build_profile(profile_set, "trt:Profiles", token) for token in profile_set.streams]


@operations("GetProfile")
async def _get_profile(call: Call) -> Content:
    token = call.get_profile_token()
    profile_set = await ProfileSet.from_call(call)
    if token not in profile_set.streams:
        raise soap.create_action_fault(f"The stream of profile {token!r} has not started yet.")
    return await _build_profile(profile_set, "trt:Profile", token)


@operations("CreateProfile")
async def _create_profile(_: Call) -> Content:
    raise soap.create_action_fault("The profiles are fixed. Use an existing profile.", "ter:MaxNVTProfiles")


@operations("GetVideoSources")
async def _get_video_sources(call: Call) -> Content:
    main = (await ProfileSet.from_call(call)).main
    details = build_tt_fields(Framerate=round(main.fps, 2), Resolution=profiles.build_resolution(main))
    return build_element("trt:VideoSources", details, token=names.VIDEO_SOURCE)


@operations("GetAudioSources")
async def _get_audio_sources(call: Call) -> Content:
    audio = (await ProfileSet.from_call(call)).audio
    return (
        build_element("trt:AudioSources", build_tt_fields(Channels=audio.channels), token=names.AUDIO_SOURCE)
        if audio
        else None
    )


def _register_configuration_handlers(
    kind: str, build_configurations: Callable[[ProfileSet, str], list[Element | None]]
) -> None:
    @operations(f"Get{kind}Configurations", f"GetCompatible{kind}Configurations")
    async def get_configurations(call: Call) -> Content:
        return build_configurations(await ProfileSet.from_call(call), "trt:Configurations")

    @operations(f"Get{kind}Configuration")
    async def get_configuration(call: Call) -> Content:
        for candidate in build_configurations(await ProfileSet.from_call(call), "trt:Configuration"):
            if candidate is not None and candidate.get("token") == call.get_argument("ConfigurationToken"):
                return candidate
        raise profiles.create_no_config_fault(call.get_argument("ConfigurationToken"))


_register_configuration_handlers("VideoSource", lambda profile_set, name: [profile_set.build_video_source(name)])
_register_configuration_handlers("AudioSource", lambda profile_set, name: [profile_set.build_audio_source(name)])
_register_configuration_handlers("AudioEncoder", lambda profile_set, name: [_build_audio_encoder(profile_set, name)])
_register_configuration_handlers(
    "VideoEncoder",
    lambda profile_set, name: [_build_video_encoder(name, *item) for item in profile_set.streams.items()],
)


@operations("GetVideoSourceConfigurationOptions")
async def _get_video_source_options(call: Call) -> Content:
    return build_fields("trt", Options=(await ProfileSet.from_call(call)).build_video_source_options())


@operations("GetVideoEncoderConfigurationOptions")
async def _get_video_encoder_options(call: Call) -> Content:
    streams = [
        stream for stream in (await ProfileSet.from_call(call)).select_streams().values() if stream.codec == "h264"
    ]

    def build_range(get_value: Callable[[StreamFormat], int]) -> list[Element]:
        return build_tt_fields(Min=min(map(get_value, streams)), Max=max(map(get_value, streams)))

    def build_h264_options() -> Content:
        sizes = [build_tt_fields(ResolutionsAvailable=profiles.build_resolution(stream)) for stream in streams]
        rates = build_tt_fields(
            GovLengthRange=build_range(lambda stream: stream.gop), FrameRateRange=build_range(profiles.get_frame_rate)
        )
        return (
            sizes,
            rates,
            build_tt_fields(EncodingIntervalRange=build_fixed_range(1), H264ProfilesSupported=profiles.H264_PROFILE),
        )

    extended = (
        build_tt_fields(
            H264=build_h264_options(),
            Extension=build_tt_fields(
                H264=[build_h264_options(), build_tt_fields(BitrateRange=build_range(profiles.get_bitrate_kbps))]
            ),
        )
        if streams
        else []
    )
    return build_fields("trt", Options=[build_tt_fields(QualityRange=build_fixed_range(profiles.QUALITY)), extended])


@operations("GetAudioEncoderConfigurationOptions")
async def _get_audio_encoder_options(call: Call) -> Content:
    if not (profile_set := await ProfileSet.from_call(call)).audio:
        raise soap.create_unsupported_fault("The camera sends no audio.", "ter:AudioNotSupported")
    bitrate, sample_rate = profile_set.audio_rates
    rates = build_tt_fields(
        BitrateList=build_tt_fields(Items=bitrate), SampleRateList=build_tt_fields(Items=sample_rate)
    )
    return build_fields(
        "trt",
        Options=build_tt_fields(Options=[build_tt_fields(Encoding=AUDIO_ENCODINGS[profile_set.audio.codec]), rates]),
    )


@operations("GetGuaranteedNumberOfVideoEncoderInstances")
async def _get_encoder_count(call: Call) -> Content:
    return build_fields("trt", TotalNumber=len(call.device.profiles))


def _build_media_uri(uri: str) -> Content:
    return build_fields(
        "trt", MediaUri=build_tt_fields(Uri=uri, InvalidAfterConnect=False, InvalidAfterReboot=False, Timeout="PT0S")
    )


@operations("GetStreamUri")
async def _get_stream_uri(call: Call) -> Content:
    """A client that requests UDP also gets the URI: most fall back to TCP when RTSP rejects UDP."""
    setup = (
        find_text(call.operation, "trt:StreamSetup/tt:Stream"),
        find_text(call.operation, ".//tt:Transport/tt:Protocol"),
    )
    if "RTP-Multicast" in setup or "HTTP" in setup:
        raise soap.create_argument_fault("undome supports only unicast RTSP over TCP.", "ter:InvalidStreamSetup")
    return _build_media_uri(profiles.build_stream_uri(call))


@operations("GetSnapshotUri")
async def _get_snapshot_uri(call: Call) -> Content:
    return _build_media_uri(profiles.build_snapshot_uri(call))
