"""A running undome as seen by recorders over ONVIF. Every response is validated against ONVIF's schemas."""

import asyncio
import io
import socket
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from onvif import ONVIFCamera
from onvif.util import is_auth_error
from onvif.zeep_aiohttp import AIOHTTPTransport
from PIL import Image
from zeep.exceptions import Fault

from rig import clips
from rig.onvif_xml import Client, build_envelope, build_token, build_xml, find_values, validate_message
from rig.ptz_camera import PtzCamera
from undome.onvif.app import OPERATIONS
from undome.runtime.ports import find_free_port
from undome_cli.bench.recorder import Recorder
from undome_cli.bench.service_process import ServiceProcess, wait_until

pytestmark = pytest.mark.slow
LOGIN = "undome", "Rec0rder&pass"
MOTION = "tns1:RuleEngine/CellMotionDetector/Motion"
GLARE = "tns1:VideoSource/undome:Glare"
INFORMATION_REQUEST = build_xml("device:GetDeviceInformation")
RTSP = {"Stream": "RTP-Unicast", "Transport": {"Protocol": "RTSP"}}


@pytest.fixture(scope="module")
def site(cameras, tmp_path_factory):
    """`lobby` has a ring, audio, a sub-stream and PTZ, and its clock is an hour ahead. `yard` sends H.265."""
    directory = tmp_path_factory.mktemp("onvif")
    ports = {"lobby": find_free_port(), "yard": find_free_port()}
    url = cameras.play("onvif", clips.write_video(directory / "ring.mov", audio="pcm_alaw")).url
    with PtzCamera(clock_error_s=3600) as ptz, (directory / "log").open("wb") as log:
        h265_encoder = {"codec": "h265", "height": 90, "fps": 5, "preset": "ultrafast"}
        camera_settings = {
            "lobby": ptz.build_settings(ports["lobby"], url=url, mode="off", sub={"height": 180, "fps": 5}),
            "yard": {"url": url, "mode": "off", "encoder": h265_encoder, "onvif": {"port": ports["yard"]}},
        }
        settings = {"auth": {"password": LOGIN[1]}, "cameras": camera_settings}
        with ServiceProcess(directory, settings, log, LOGIN) as service:
            service.wait_until_published()
            lobby, yard = (Client(port, LOGIN) for port in ports.values())
            wait_until(
                lambda: len(lobby.send_operation("media:GetProfiles").xml.findall("{*}Profiles")) == 2, "both profiles"
            )
            # A glare episode ends 20 s after the glare, and the other tests run meanwhile.
            glare = create_subscription(yard, InitialTerminationTime="PT30M")
            service.save_config(
                settings | {"cameras": camera_settings | {"yard": camera_settings["yard"] | {"mode": "auto"}}}
            )
            wait_until(lambda: service.get_cameras()["yard"]["has_glare"], "glare")
            service.save_config(settings)
            yield SimpleNamespace(
                service=service, settings=settings, ptz=ptz, ports=ports, lobby=lobby, yard=yard, glare=glare
            )
    log_text = (directory / "log").read_text()
    assert "Traceback" not in log_text, log_text
    assert "Cam3ra" not in log_text, log_text
    assert "Rec0rder" not in log_text, log_text
    assert not ptz.find_leaks(b"".join(lobby.received))
    assert not ptz.pull_points
    cameras.stop("onvif")


@pytest.fixture
def zeep(site, monkeypatch):
    """Runs a coroutine with the client of Home Assistant and Frigate."""
    received = []
    post = AIOHTTPTransport._post_internal

    async def post_and_record(*arguments):
        response, content = await post(*arguments)
        received.append(content)
        return response, content

    def run_scenario(scenario, password=LOGIN[1]):
        async def connect_and_run():
            camera = ONVIFCamera("127.0.0.1", site.ports["lobby"], LOGIN[0], password, no_cache=True, adjust_time=True)
            try:
                await camera.update_xaddrs()
                return await scenario(camera)
            finally:
                await camera.close()

        return asyncio.run(connect_and_run())

    monkeypatch.setattr(AIOHTTPTransport, "_post_internal", post_and_record)
    yield run_scenario
    assert [validate_message(content) for content in received]
    assert not site.ptz.find_leaks(b"".join(received))


@pytest.fixture
def released_pull_point(site):
    yield
    wait_until(lambda: not site.ptz.pull_points, "the camera's pull point to be released")


def create_subscription(client, *content, **arguments):
    return find_values(
        client.call_operation("events:CreatePullPointSubscription", *content, **arguments), ".//addr:Address"
    )[0]


def pull_events(client, address, timeout="PT1S"):
    """Each event's topic, operation and first value."""
    response = client.call_operation("events:PullMessages", url=address, Timeout=timeout, MessageLimit=50)
    paths = "*/notify:Topic", ".//@PropertyOperation", ".//schema:Data/*[1]/@Value"
    return list(zip(*(find_values(response, path) for path in paths), strict=True))


def test_client_adds_the_camera_and_each_stream_matches_its_profile(site, zeep):
    async def add_camera(camera):
        device = await camera.create_devicemgmt_service()
        media = await camera.create_media_service()
        assert (await camera.get_capabilities())["Events"]["WSPullPointSupport"]
        assert (await device.GetDeviceInformation()).Model == "lobby"
        assert (await media.GetServiceCapabilities()).SnapshotUri
        for profile in (profiles := await media.GetProfiles()):
            configuration = profile.VideoEncoderConfiguration
            configuration.Resolution.Width = 1920
            configuration.RateControl.FrameRateLimit = 25
            await media.SetVideoEncoderConfiguration({"Configuration": configuration, "ForcePersistence": True})
        uris = [
            (await media.GetStreamUri({"StreamSetup": RTSP, "ProfileToken": profile.token})).Uri for profile in profiles
        ]
        return await media.GetProfiles(), uris, [await camera.get_snapshot(profile.token) for profile in profiles]

    profiles, uris, snapshots = zeep(add_camera)
    for profile, uri, snapshot, size, fps in zip(
        profiles, uris, snapshots, [(640, 360), (320, 180)], [10, 5], strict=True
    ):
        with Recorder(uri.replace("//", f"//{':'.join(LOGIN)}@")) as recorder:
            wait_until(lambda: len(recorder.get_video_packets()) > 3, "video")
        video = profile.VideoEncoderConfiguration
        audio = profile.AudioEncoderConfiguration
        decoded_size = next(recorder.decode_frames())[0].yuv.size
        assert (
            (video.Resolution.Width, video.Resolution.Height)
            == decoded_size
            == Image.open(io.BytesIO(snapshot)).size
            == size
        )
        assert (video.Encoding, video.RateControl.FrameRateLimit) == (
            "H264",
            fps,
        )
        assert video.RateControl.BitrateLimit > 0
        assert (audio.Encoding, audio.SampleRate, audio.Bitrate) == ("G711", 8, 64)
    assert profiles[0].VideoEncoderConfiguration.H264.GovLength == 10
    assert "SetVideoEncoderConfiguration" not in site.ptz.list_operations()


def test_client_controls_ptz_presets_and_imaging_settings(site, zeep):
    async def control_camera(camera):
        profile = (await (await camera.create_media_service()).GetProfiles())[1]
        assert profile.PTZConfiguration.DefaultContinuousPanTiltVelocitySpace
        ptz = await camera.create_ptz_service()
        imaging = await camera.create_imaging_service()
        profile_argument = {"ProfileToken": profile.token}
        source = {"VideoSourceToken": profile.VideoSourceConfiguration.SourceToken}
        await ptz.ContinuousMove(profile_argument | {"Velocity": {"PanTilt": {"x": 0.5, "y": -0.25}}})
        assert site.ptz.velocity == (0.5, -0.25)
        await ptz.Stop(profile_argument | {"PanTilt": True, "Zoom": True})
        assert site.ptz.velocity == (0, 0)
        await ptz.AbsoluteMove(profile_argument | {"Position": {"PanTilt": {"x": 0.1, "y": 0.2}}})
        stored_token = await ptz.SetPreset(profile_argument | {"PresetName": "<Tür & Tor>"})
        presets = {preset.Name: preset.token for preset in await ptz.GetPresets(profile_argument)}
        assert presets == {"Gate": "1", "<Tür & Tor>": stored_token}
        await ptz.GotoPreset(profile_argument | {"PresetToken": presets["Gate"]})
        position = (await ptz.GetStatus(profile_argument)).Position.PanTilt
        assert (position.x, position.y) == site.ptz.position == (0.25, -0.5)
        assert (await ptz.GetConfigurations())[0].token == profile.PTZConfiguration.token
        await imaging.SetImagingSettings(source | {"ImagingSettings": {"Brightness": 70}})
        assert (await imaging.GetImagingSettings(source)).Brightness == site.ptz.brightness == 70

    zeep(control_camera)


def test_motion_event_is_translated_to_undomes_tokens_and_clock(site, zeep, released_pull_point):
    async def wait_for_motion(camera):
        await (await camera.create_events_service()).GetEventProperties()
        manager = await camera.create_pullpoint_manager(timedelta(minutes=10), lambda: None)
        await manager.set_synchronization_point()
        await asyncio.to_thread(wait_until, lambda: site.ptz.pull_points, "the camera's pull point")
        site.ptz.publish_event(True)
        async with asyncio.timeout(60):
            while True:
                pulled = await manager.get_service().PullMessages({"Timeout": timedelta(seconds=5), "MessageLimit": 10})
                if motion_events := [event for event in pulled.NotificationMessage if event.Topic._value_1 == MOTION]:
                    assert await manager._renew_subscription()
                    await manager.shutdown()
                    return motion_events[0].Message._value_1

    message = zeep(wait_for_motion)
    assert message.Source.SimpleItem[0].Value == "video_configuration"
    assert message.Data.SimpleItem[0].Value == "true"
    assert abs(message.UtcTime - datetime.now(UTC)) < timedelta(minutes=5)


def test_recorders_share_one_pull_point_and_survive_a_camera_restart(site, released_pull_point):
    client = site.lobby
    ptz = site.ptz
    rule_filter = build_xml(
        "events:Filter", '<notify:TopicExpression Dialect="x">onvif:RuleEngine//.</notify:TopicExpression>'
    )
    unfiltered_url = create_subscription(client)
    rules_url = create_subscription(client, rule_filter)
    assert pull_events(client, unfiltered_url) == [(GLARE, "Initialized", "false")]
    wait_until(lambda: ptz.pull_points, "the camera's pull point")
    ptz.publish_event(True, "onvif:VideoSource/acme:Fog")
    ptz.publish_event(True)
    assert pull_events(client, rules_url, "PT50S") == [(MOTION, "Changed", "true")]
    assert len(ptz.pull_points) == 1
    assert [event[0] for event in pull_events(client, unfiltered_url)] == ["tns1:VideoSource/acme:Fog", MOTION]
    assert b'<wsnt:Topic xmlns:acme="http://acme.example/topics"' in client.received[-1]
    late_url = create_subscription(client, rule_filter)
    assert pull_events(client, late_url) == [(MOTION, "Initialized", "true")]
    ptz.pull_points.clear()
    wait_until(lambda: ptz.pull_points, "a new pull point")
    ptz.publish_event(False)
    assert pull_events(client, rules_url, "PT50S") == [(MOTION, "Changed", "false")]
    for address in (unfiltered_url, rules_url, late_url):
        client.call_operation("notify:Unsubscribe", url=address)
    assert (
        client.send_operation("events:PullMessages", url=late_url, Timeout="PT1S", MessageLimit=1).codes[0] == "Sender"
    )
    topics = client.call_operation("events:GetEventProperties")
    assert len(find_values(topics, "topics:TopicSet/onvif:VideoSource/*[@topics:topic]")) == 2
    assert set(find_values(topics, ".//@Type")) == {"xs:boolean", "tt:ReferenceToken"}


def test_event_stays_queued_if_the_recorder_disconnects_during_a_pull(site, released_pull_point):
    address = create_subscription(site.lobby)
    wait_until(lambda: site.ptz.pull_points, "the camera's pull point")
    pull_events(site.lobby, address, "PT0S")
    with pytest.raises(httpx.ReadTimeout):
        request = build_xml("events:PullMessages", Timeout="PT60S", MessageLimit=1)
        site.lobby.post_message(build_envelope(request, build_token(*LOGIN)), address, timeout=0.5)
    time.sleep(0.2)
    site.ptz.publish_event(True, "onvif:Device/Trigger/DigitalInput")
    time.sleep(0.3)
    assert pull_events(site.lobby, address, "PT50S") == [("tns1:Device/Trigger/DigitalInput", "Changed", "true")]
    site.lobby.call_operation("notify:Unsubscribe", url=address)


def test_every_locally_handled_query_returns_a_valid_response(site):
    tokens = {"VideoSource": "video_configuration", "VideoEncoder": "sub", "AudioSource": "audio_configuration"}
    prefixes = {"tds": "device", "trt": "media", "tr2": "media2", "tev": "events"}
    setup = build_xml("schema:Stream", "RTP-Unicast") + build_xml("schema:Transport", Protocol="RTSP")
    for prefix, name in (operation.split(":") for operation in OPERATIONS):
        if prefix in prefixes and name.startswith("Get"):
            configuration_token = tokens.get(name.removeprefix("Get").removesuffix("Configuration"), "audio_encoder")
            arguments = (
                {"ConfigurationToken": configuration_token}
                if name.endswith("Configuration")
                else {"ProfileToken": "sub"}
            )
            site.lobby.call_operation(
                f"{prefixes[prefix]}:{name}", IncludeCapability="true", StreamSetup=setup, **arguments
            )
    assert site.lobby.send_operation("media:GetProfile", ProfileToken="none").codes == [
        "Sender",
        "InvalidArgVal",
        "NoProfile",
    ]
    multicast = setup.replace("Unicast", "Multicast")
    assert (
        site.lobby.send_operation("media:GetStreamUri", StreamSetup=multicast, ProfileToken="main").codes[0] == "Sender"
    )


def test_media2_describes_h265_and_a_device_lists_only_supported_services(site):
    services = {"lobby": site.lobby, "yard": site.yard}
    offered = {
        name: find_values(client.call_operation("device:GetServices"), ".//device:XAddr")
        for name, client in services.items()
    }
    paths = {name: {url.rpartition("/")[2].removesuffix("_service") for url in urls} for name, urls in offered.items()}
    assert paths["lobby"] - paths["yard"] == {"ptz", "imaging"}
    assert paths["yard"] - paths["lobby"] == {"media2"}
    profile = site.yard.call_operation("media2:GetProfiles", Type="All")
    encoder_values = find_values(profile, ".//media2:VideoEncoder//*[self::schema:Encoding or self::schema:Height]")
    assert encoder_values == ["H265", "90"]
    assert not find_values(site.yard.call_operation("media:GetProfiles"), ".//schema:H264")
    uri = find_values(
        site.yard.call_operation("media2:GetStreamUri", Protocol="RTSP", ProfileToken="main"), "media2:Uri"
    )
    assert uri == [site.service.get_stream_url("yard")]
    assert site.yard.send_operation("ptz:Stop", ProfileToken="main").codes == ["Receiver", "ActionNotSupported"]


def test_service_urls_follow_the_host_header(site):
    for host, expected in {"nvr-host:9000": "nvr-host:9000", "[::1]": f"[::1]:{site.ports['lobby']}"}.items():
        response = site.lobby.post_message(
            build_envelope(build_xml("device:GetCapabilities", Category="Media")), headers={"Host": host}
        )
        assert find_values(response.xml, ".//schema:XAddr") == [f"http://{expected}/onvif/media_service"]
    for host in ("a/b<c>", "host:99999", "[:::::]"):
        response = site.lobby.post_message(
            build_envelope(build_xml("device:GetCapabilities", Category="Device")), headers={"Host": host}
        )
        assert find_values(response.xml, ".//schema:XAddr") == [site.lobby.url]


def test_digest_authenticates_once_per_nonce_count_and_uri(site):
    http = site.lobby.http
    snapshot = site.lobby.url.replace("device_service", "snapshot/main")
    accepted = site.lobby.post_message(build_envelope(INFORMATION_REQUEST), auth=httpx.DigestAuth(*LOGIN))
    assert accepted.is_success
    assert accepted.history[0].status_code == 401
    replayed = site.lobby.post_message(
        build_envelope(INFORMATION_REQUEST), headers={"Authorization": accepted.request.headers["Authorization"]}
    )
    assert replayed.status_code == 401
    assert "stale=true" in replayed.headers["WWW-Authenticate"]
    assert http.get(snapshot, auth=httpx.DigestAuth(*LOGIN)).headers["Content-Type"] == "image/jpeg"
    for auth in (None, httpx.DigestAuth(LOGIN[0], "wrong"), LOGIN):
        assert http.get(snapshot, auth=auth).status_code == 401


def test_wrong_password_replayed_token_and_clock_skew_are_rejected(site, zeep):
    async def get_information(camera):
        await (await camera.create_devicemgmt_service()).GetDeviceInformation()

    with pytest.raises(Fault) as raised:
        zeep(get_information, "wrong")
    assert is_auth_error(raised.value)
    used_request = build_envelope(INFORMATION_REQUEST, build_token(*LOGIN))
    assert site.lobby.post_message(used_request).is_success
    plaintext_token = build_xml(
        "sec:Security", build_xml("sec:UsernameToken", Username=LOGIN[0], Password="Rec0rder&amp;pass")
    )
    headers = "", plaintext_token, build_token("other", LOGIN[1]), build_token(*LOGIN, -400), build_token(*LOGIN, 400)
    rejected = [
        site.yard.post_message(used_request),
        *map(
            site.lobby.post_message,
            (used_request, *(build_envelope(INFORMATION_REQUEST, header) for header in headers)),
        ),
    ]
    assert all(response.codes == ["Sender", "NotAuthorized"] for response in rejected)
    assert site.lobby.post_message(
        build_envelope(build_xml("device:GetSystemDateAndTime"), build_token(*LOGIN, 9999))
    ).is_success


def test_unlisted_operations_are_not_forwarded(site):
    device = "GetUsers CreateUsers SetUser SetNetworkInterfaces UpgradeSystemFirmware SystemReboot"
    device += " SetSystemFactoryDefault SetSystemDateAndTime GetSystemLog GetSystemBackup"
    names = [*(f"device:{name}" for name in device.split()), "ptz:SendAuxiliaryCommand", "ptz:SetConfiguration"]
    for name in (*names, "media:DeleteProfile", "notify:Subscribe", "acme:Stop"):
        assert site.lobby.send_operation(name, ProfileToken="main").codes == ["Receiver", "ActionNotSupported"]
        assert name.partition(":")[2] not in site.ptz.list_operations() or name == "acme:Stop"


def test_oversized_malformed_and_entity_requests_are_rejected(site, tmp_path):
    (secret := tmp_path / "secret").write_text("Cam3ra")
    oversized = build_envelope(build_xml("device:GetCapabilities", " " * 70_000)).encode()
    assert (
        site.lobby.post_message(oversized).status_code == site.lobby.post_message(iter([oversized])).status_code == 413
    )
    nested_entities = "".join(f'<!ENTITY e{level} "{f"&e{level - 1};" * 10}">' for level in range(1, 10))
    for entities in (
        f'<!ENTITY e0 "ha">{nested_entities}',
        f'<!ENTITY e9 SYSTEM "{secret.as_uri()}">',
        '<!ENTITY e9 "All">',
    ):
        request = f"<!DOCTYPE x [{entities}]>" + build_envelope(build_xml("device:GetCapabilities", Category="&e9;"))
        for encoding in ("utf-8", "utf-16"):
            assert site.lobby.post_message(request.encode(encoding)).codes == ["Sender", "WellFormed"]
    for request in ("<a", b"\xff\0", build_envelope("<a>" * 5000 + "</a>" * 5000)):
        assert site.lobby.post_message(request).codes == ["Sender", "WellFormed"]
    assert site.lobby.post_message("<Envelope/>").codes == ["VersionMismatch"]
    cross_origin = site.lobby.post_message(
        build_envelope(INFORMATION_REQUEST, build_token(*LOGIN)), headers={"Origin": "http://page.example"}
    )
    assert cross_origin.status_code == 403


def test_unresponsive_camera_causes_a_fault_without_interrupting_video(site):
    with Recorder(site.service.get_stream_url("lobby").replace("//", f"//{':'.join(LOGIN)}@")) as recorder:
        wait_until(recorder.get_video_packets, "video")
        site.ptz.delays_s["all"] = 20
        started_s = time.monotonic()
        assert site.lobby.send_operation("ptz:GetStatus", ProfileToken="main").codes == ["Receiver", "Action"]
        assert find_values(site.lobby.call_operation("media:GetProfiles"), ".//schema:PTZConfiguration")
        wait_until(lambda: "did not respond" in (site.service.get_cameras()["lobby"]["problem"] or ""), "the problem")
        site.ptz.delays_s.clear()
        wait_until(lambda: not site.service.get_cameras()["lobby"]["problem"], "the problem to clear")
    assert len(recorder.get_video_packets(started_s)) > 20
    assert recorder.connection_count == 1


def test_glare_start_and_end_are_published_as_events(site):
    events = []
    wait_until(lambda: events.extend(pull_events(site.yard, site.glare)) or len(events) >= 3, "glare to start and end")
    assert events == [(GLARE, "Initialized", "false"), (GLARE, "Changed", "true"), (GLARE, "Changed", "false")]


def test_devices_follow_the_config(site):
    def get_identity(client):
        serial = find_values(client.call_operation("device:GetDeviceInformation"), "device:SerialNumber")
        return *serial, *find_values(client.call_operation("device:GetNetworkInterfaces"), ".//schema:HwAddress")

    yard_identity = get_identity(site.yard)
    cameras = site.settings["cameras"]
    assert not set(yard_identity) & set(get_identity(site.lobby))
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        cameras["yard"]["onvif"]["port"] = port = occupied_socket.getsockname()[1]
        site.service.save_config(site.settings)
        wait_until(
            lambda: "cameras.yard.onvif.port" in (site.service.get_cameras()["yard"]["problem"] or ""), "the problem"
        )
        assert not site.yard.is_listening()
        assert site.service.get_cameras()["yard"]["is_published"]
    wait_until((moved_client := Client(port, LOGIN)).is_listening, "the new port")
    assert get_identity(moved_client) == yard_identity
    del cameras["yard"]
    site.service.save_config(site.settings)
    wait_until(lambda: not moved_client.is_listening(), "the port to close")
    create_subscription(site.lobby)  # undome must release the camera's pull point at shutdown
    wait_until(lambda: site.ptz.pull_points, "the camera's pull point")
