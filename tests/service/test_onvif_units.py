"""Unit tests of the ONVIF logic that needs no server."""

import asyncio
import subprocess
import sys
import time
import uuid

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from rig.onvif_xml import build_envelope, build_token, build_xml
from undome.config.access import Credentials
from undome.errors import UndomeError
from undome.media.packets import TICKS_PER_S, EncodedPacket
from undome.onvif import glare, soap, subscriptions
from undome.onvif.authentication import Authenticator, AuthResult, ReplayCache
from undome.onvif.camera.description import CameraDescription, is_same_stream
from undome.onvif.camera.events import translate_message
from undome.onvif.camera.redaction import Redactor
from undome.onvif.elements import build_element, parse_duration_s, parse_epoch_s
from undome.onvif.identity import SEED_FILE, Identity, load_or_create_seed
from undome.relay.format_meter import FormatMeter
from undome.relay.tracks import EncodedTrack, TrackLayout

LOGIN = "undome", "secret"


def parse_header(content):
    return soap.parse_message(build_envelope("<a/>", content).encode()).header


def build_digest_authorization(authenticator, path="/onvif/snapshot/main"):
    flow = httpx.DigestAuth(*LOGIN).auth_flow(httpx.Request("GET", f"http://host{path}"))
    challenge_response = httpx.Response(
        401, headers={"WWW-Authenticate": authenticator.create_challenge()}, request=next(flow)
    )
    return flow.send(challenge_response).headers["Authorization"]


def test_login_is_valid_once_for_its_uri_and_for_five_minutes():
    clock_offset_s = [0]
    authenticator = Authenticator(Credentials(*LOGIN), lambda: time.time() + clock_offset_s[0])
    past_token = parse_header(build_token(*LOGIN, -250))
    future_token = parse_header(build_token(*LOGIN, 250))
    digest = build_digest_authorization(authenticator)
    assert [authenticator.check_token(header) for header in (future_token, past_token, past_token)] == [
        *[AuthResult.VALID] * 2,
        AuthResult.REPLAYED,
    ]
    assert authenticator.check_digest(digest, "GET", "/onvif/snapshot/sub") is AuthResult.INVALID
    assert Authenticator(Credentials(*LOGIN)).check_digest(digest, "GET", "/onvif/snapshot/main") is AuthResult.STALE
    clock_offset_s[0] = 400
    assert authenticator.check_digest(digest, "GET", "/onvif/snapshot/main") is AuthResult.STALE
    assert authenticator.check_token(parse_header(build_token(*LOGIN, 400))) is AuthResult.VALID
    assert [authenticator.check_token(header) for header in (past_token, future_token)] == [
        AuthResult.CLOCK_SKEW,
        AuthResult.REPLAYED,
    ]


@given(st.lists(st.tuples(st.integers(0, 30), st.floats(0, 2)), max_size=60))
def test_replay_cache_never_accepts_a_digest_twice_despite_eviction(attempts):
    cache = ReplayCache(max_size=4)
    accepted = []
    now_s = 0.0
    for number, step_s in attempts:
        now_s += step_s
        digest = bytes([number])
        expires_s = 10.0 + 2 * number
        if now_s <= expires_s and not cache.contains_digest(digest, expires_s):
            cache.add_digest(digest, expires_s, now_s)
            accepted.append(number)
    assert len(accepted) == len(set(accepted))


@given(st.data())
def test_corrupt_login_or_time_never_raises(data):
    def corrupt_text(text):
        start = data.draw(st.integers(0, len(text)))
        inserted = data.draw(st.text('0123456789-+:.,="\\ PTZYé[', max_size=24))
        return text[:start] + inserted + text[start + data.draw(st.integers(0, 12)) :]

    authenticator = Authenticator(Credentials(LOGIN[0], "another"))
    login = parse_header(build_token(*LOGIN))
    for part in login.iterfind("*/*/*"):
        part.text = corrupt_text(part.text) if data.draw(st.booleans()) else part.text
    assert authenticator.check_token(login) is not AuthResult.VALID
    assert (
        authenticator.check_digest(corrupt_text(build_digest_authorization(authenticator)), "GET", "/")
        is not AuthResult.VALID
    )
    for value in (parse_duration_s(corrupt_text("P1DT2.5S")), parse_epoch_s(corrupt_text("0001-01-01T00:00:00+14:00"))):
        assert value is None or isinstance(value, float)


def test_identity_is_stable(tmp_path):
    """Recorders store the identity."""
    lobby = Identity("lobby", uuid.UUID(int=1))
    assert (lobby.serial_number, lobby.hardware_address) == ("9530F7AD41ABCA21", "02:ad:41:ab:ca:21")
    assert load_or_create_seed(tmp_path) == load_or_create_seed(tmp_path) != load_or_create_seed(tmp_path / "other")
    (tmp_path / SEED_FILE).write_text('{"undome_format": 1, "seed": "00000000-0000-0000-0000-000000000001"}')
    assert load_or_create_seed(tmp_path) == lobby.seed
    (tmp_path / SEED_FILE).write_text("[]")
    with pytest.raises(UndomeError, match="is damaged"):
        load_or_create_seed(tmp_path)


@pytest.mark.parametrize(
    ("expression", "is_match"),
    [
        ("tns1:RuleEngine/CellMotionDetector/Motion", True),
        ("tns1:Device//. | t:RuleEngine//.", True),
        ("tns1:RuleEngine/*/Motion", True),
        ("tns1:RuleEngine/CellMotionDetector/Motion//.", True),
        ("tns1:RuleEngine", False),
        ("tns1:Rule//.", False),
        ("tns1:RuleEngine/CellMotionDetector/Motion/More", False),
    ],
)
def test_topic_filter_matches_concrete_set_expressions(expression, is_match):
    assert subscriptions.matches_topic(expression, "tns1:RuleEngine/CellMotionDetector/Motion") is is_match


def test_subscriptions_are_bounded_and_an_active_one_is_not_evicted():
    async def exceed_limits():
        registry = subscriptions.Subscriptions()
        active_token, expired_token = (registry.create_subscription("", lifetime_s) for lifetime_s in (0.01, 0.01))
        pull_task = asyncio.create_task(registry.get_subscription(active_token).wait_for_event(30))
        await asyncio.sleep(0.03)
        assert not registry.get_subscription(expired_token)
        tokens = [registry.create_subscription("", 60) for _ in range(50)]
        assert (
            sum(bool(registry.get_subscription(subscription_token)) for subscription_token in tokens)
            == subscriptions.MAX_SUBSCRIPTIONS - 1
        )
        active = registry.get_subscription(active_token)
        for number in range(1000):
            registry.publish_event(glare.build_notification(number % 2 == 1, False))
        await pull_task
        return active.dequeue_events(9999)

    events = asyncio.run(exceed_limits())
    assert len(events) == subscriptions.MAX_QUEUED_EVENTS
    assert b'Value="true"' in etree.tostring(events[-1])


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("Source", "1", "video"),
        ("ProfileToken", "1", "main"),
        ("InputToken", "1", "1"),
        ("VideoSourceToken", "2", None),
    ],
)
def test_event_source_is_translated_and_other_sensors_events_are_dropped(name, value, expected):
    item = build_element("tt:SimpleItem", Name=name, Value=value)
    camera = CameraDescription({}, "1", "1", None, frozenset("1"), frozenset("2"))
    is_forwarded = translate_message(build_element("tt:Message", build_element("tt:Source", item)), camera, 0)
    assert (item.get("Value") if is_forwarded else None) == expected


def test_stream_is_matched_by_path_and_query_parameters():
    reported_uri = "rtsp://camera.example:554/cam/realmonitor?channel=1&subtype=0&unicast=true&proto=Onvif"
    assert is_same_stream("/Cam/realmonitor?subtype=0&channel=1", reported_uri)
    assert not is_same_stream("/cam/realmonitor?channel=11&subtype=0", reported_uri)


@pytest.mark.parametrize(
    ("original_text", "expected"),
    [
        ("see http://admin:pw@gate:80/a.jpg now", "see *** now"),
        ("rtsp://[fd00::7]/1", "***"),
        ("from 10.0.0.5.", "from ***."),
        ("10.0.0.50 110.0.0.5", "10.0.0.50 110.0.0.5"),
        ("gate", "gate"),
        ("http://www.onvif.org/ver10/tptz/ZoomSpaces/PositionGenericSpace", None),
    ],
)
def test_only_the_cameras_address_is_redacted(original_text, expected):
    original = soap.parse_message(
        build_envelope(build_xml("schema:Name", original_text, '<x:a xmlns:x="http://10.0.0.5/"/>')).encode()
    ).content
    copy = Redactor(["gate", "10.0.0.5", "fd00::7"]).redact_element(original)
    assert copy.text == (expected or original_text)
    assert not len(copy)


def test_stream_format_is_measured_from_timestamps():
    meter = FormatMeter()
    layout = TrackLayout(EncodedTrack("h264", (640, 360)), None)
    assert meter.measure_format(layout) is None
    for frame in range(53):  # an encoder switch adds a keyframe
        meter.add_packet(EncodedPacket(bytes(1000), frame * TICKS_PER_S * 2 // 25, frame in (0, 25, 50, 52), 0))
    stream_format = meter.measure_format(layout)
    assert (stream_format.fps, round(stream_format.bitrate), stream_format.gop) == (12.5, 100_000, 25)


def test_onvif_is_not_imported_unless_configured():
    script = (
        "import sys, time, types, undome.serving, undome.web.app, undome.web.server\n"
        "from undome.config.schema import Config\n"
        "config = Config.model_validate({'cameras': {'lobby': {'url': 'rtsp://camera.example/1'}}})\n"
        "with undome.serving._run_onvif_devices(types.SimpleNamespace(config=config)): time.sleep(0.05)\n"
        "assert not {'lxml', 'httpx', 'undome.onvif'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
