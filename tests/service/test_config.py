import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from undome.config import schema
from undome.config.address import RtspAddress
from undome.config.source import ConfigSource
from undome.errors import UndomeError

EXAMPLE_PATH = Path(__file__).parents[2] / "undome.example.yaml"
CAMERA_YAML = "cameras:\n  lobby:\n    url: rtsp://camera.example/1\n"
URL = "rtsp://admin:CANARY@camera.example/1"
TAGS = ("int", "float", "bool", "timestamp", "binary", "set", "omap", "pairs", "seq", "map", "python/name:os.CANARY")


@pytest.fixture
def load_config(tmp_path):
    def write_and_load(text, **overrides):
        path = tmp_path / "undome.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return ConfigSource(str(path), overrides).load()

    return write_and_load


def test_example_config_equals_the_defaults_and_lists_every_setting():
    assert ConfigSource(str(EXAMPLE_PATH)).load() == schema.Config(
        cameras={"lobby": {"url": "rtsp://camera.example/stream1"}}
    )
    sections = [item for item in vars(schema).values() if isinstance(item, type) and issubclass(item, schema.Section)]
    documented_keys = set(re.findall(r"^[ #]*(\w+):", EXAMPLE_PATH.read_text(), re.MULTILINE))
    assert {name for section in sections for name in section.model_fields} <= documented_keys


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(load_config, encoding):
    text = "cameras:\r\n  101:\r\n    url: rtsp://c.example/1\r\n    password: 0123\r\n    mode: Off\r\n"
    camera = load_config(text.encode(encoding)).cameras["101"]
    assert (camera.source.password, camera.mode) == ("0123", "off")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("camras: {}", "camras: is not a setting"),
        (CAMERA_YAML + "    encoder: {bitrat: 4M}", "cameras.lobby.encoder.bitrat: is not a setting"),
        (CAMERA_YAML + "    encoder: {bitrate: 4000}", "cameras.lobby.encoder.bitrate: must be from 32k to 200M"),
        (CAMERA_YAML + "    strength: 2", "cameras.lobby.strength: must be less than or equal to 1"),
        (CAMERA_YAML + "    strength: nan", "cameras.lobby.strength: must be"),
        (CAMERA_YAML + "    mode: on", "cameras.lobby.mode: must be 'auto', 'always' or 'off'"),
        (
            CAMERA_YAML + "    untouched: [[0.5, 0, 0.2, 1]]",
            "cameras.lobby.untouched.0: must be [left, top, right, bottom]",
        ),
        (
            CAMERA_YAML + "    untouched: [[[0, 0], [1, 1]]]",
            "cameras.lobby.untouched.0: must be [left, top, right, bottom], or 3",
        ),
        (CAMERA_YAML + "    untouched: [[[0, 0], [640, 0], [640, 360]]]", "a fraction of the frame, from 0 to 1"),
        (CAMERA_YAML + "    untouched: [0, 0, 1, 1]", "cameras.lobby.untouched.0: must be [left"),
        ("defaults: {strength: 2}\n" + CAMERA_YAML, "defaults.strength: must be less"),
        ("defaults: {encoder: {crf: 0}}\n" + CAMERA_YAML + "    encoder: {fps: 5}", "defaults.encoder.crf: must be"),
        ("defaults: {strength: 1}\n" + CAMERA_YAML + "    strength: 2", "cameras.lobby.strength: must be less"),
        ("defaults: {strenght: 1}\n" + CAMERA_YAML, "defaults.strenght: is not a setting"),
        ("defaults: {password_file: CANARY}\n" + CAMERA_YAML, "defaults.password: cannot read"),
        (f"defaults: {{url: '{URL}'}}", "defaults.url: two cameras cannot share it"),
        ("defaults: CANARY", "defaults: must hold settings"),
        ("auth: {password: CANARY, admin_password: CANARY}", "auth: admin_password must be neither"),
        ("auth: {admin_password: ''}", "auth: admin_password must be neither"),
        ("auth:\n  admin_password: #CANARY", "auth.admin_password: is empty"),
        ("auth:\n  admin_passwordCANARY: x", "auth.(the key on line 2): is not a setting"),
        ("auth: {admin_password_file: CANARY}", "auth.admin_password: cannot read its admin_password_file"),
        (
            CAMERA_YAML + "    onvif: {port: 1, camera: 'http://a:CANARY@c.example/'}",
            "cameras.lobby.onvif.camera: must look",
        ),
        (
            CAMERA_YAML + "    password: ${NOT_SET}",
            "cameras.lobby.password: the environment variable NOT_SET is not set",
        ),
        (CAMERA_YAML + "    password: #CANARY", "cameras.lobby.password: is empty"),
        (CAMERA_YAML + "    password: !CANARY", "line 4"),
        (CAMERA_YAML + "    password: *CANARY", "line 4"),
        (CAMERA_YAML + "    password: @CANARY", "line 4"),
        (CAMERA_YAML + "    password: [CANARY]", "cameras.lobby.password: must be a valid string"),
        (CAMERA_YAML + "    password_file: missing", "cameras.lobby.password: cannot read"),
        (CAMERA_YAML + "  lobby:\n    url: rtsp://other.example", "line 4: the key lobby is duplicated"),
        (CAMERA_YAML.replace("rtsp://", "rstp://user:CANARY@"), "cameras.lobby.url: must look like rtsp://"),
        (CAMERA_YAML.replace("lobby", "front door"), "cameras.front door: a camera's name is part of its URL"),
        ("cameras:\n  lobby:\n", "cameras.lobby.url: is missing"),
        ("cameras:\n\tlobby: {}", "line 2"),
        ("rtsp: {port: many}", "rtsp.port: must be a valid integer"),
        ("auth: {password: 'CANARY with spaces'}", "auth: the username and password take"),
        ("auth: {password: ''}", "auth: the username and password take"),
        ("auth: {username: any, password: CANARY}", "auth: the username `any` would let everyone in"),
        ("a: &a [*a]", "nests too deeply"),
        ("", "is empty"),
        ("rtsp:\n  port:\xa01\n  host: localhost", "non-breaking spaces"),
        ("- one", "must hold settings"),
        (b"# caf\xe9", "not UTF-8"),
        (f"cameras:\n  {URL}:\n    mode: off", "cameras.(the key on line 2): a camera's name"),
        (f"cameras:\n  {URL}:\n    password:", "cameras.(the key on line 2).password: is empty"),
        (f"cameras:\n  {URL}: {{url: '${{NOT_SET}}'}}", "(the key on line 2).url: the environment variable NOT_SET"),
        (f"cameras:\n  {URL}: {{}}\n  {URL}: {{}}", "line 3: this key is duplicated"),
        (f"{URL}: lobby", "(the key on line 1): is not a setting"),
        (CAMERA_YAML + "    CANARY: admin", "cameras.lobby.(the key on line 4): is not a setting"),
        (CAMERA_YAML + "    passwordCANARY: x", "cameras.lobby.(the key on line 4): is not a setting"),
        (CAMERA_YAML + "    pasword: CANARY", "cameras.lobby.pasword: is not a setting"),
        (CAMERA_YAML + "    password: {CANARY: '${NOT_SET}'}", "cameras.lobby.password.(the key on line 4)"),
        (CAMERA_YAML + "    password: a${xCANARY}b", "cameras.lobby.password: a ${VARIABLE} in it is not set"),
        (CAMERA_YAML + "    ? [CANARY]\n    : 1\n    ? [CANARY]\n    : 2", "line 4: a key must be a word"),
        (CAMERA_YAML + "    password: &CANARY a\n    username: &CANARY b", "line 5"),
        (CAMERA_YAML + "    password: 'CANARY\n    mode: off", "line 4"),
        (CAMERA_YAML + '    password: "CANARY\\U99999999"', "backslash"),
        (CAMERA_YAML + "    <<: CANARY", "line 4: << takes only settings"),
        *((CAMERA_YAML + f"    password: !!{tag} CANARY", "line 4") for tag in TAGS),
        (CAMERA_YAML + "    password_file: CANARY", "cameras.lobby.password: cannot read its password_file (No such"),
        (CAMERA_YAML + "    password_file: /dev/null", "must be a regular file"),
        (CAMERA_YAML + "    password_file: ~nobody-here/CANARY", "cameras.lobby.password_file: starts with ~"),
        ("model: ~nobody-here/x", "model: starts with ~, but there is no such user"),
        (f"model: {URL}", "model: must be a path"),
        ('mediamtx: "a\\0b"', "mediamtx: contains a control character"),
        pytest.param("model: " + "x" * 300, "model: is not a valid path (File name too long)", id="long path"),
        pytest.param("cameras: " + "[" * 1000 + "]" * 1000, "nests too deeply", id="brackets"),
        ("cameras: &a {<<: *a}", "nests too deeply"),
    ],
)
def test_config_error_names_the_key_path_and_never_the_secret(load_config, text, message):
    with pytest.raises(UndomeError) as error:
        load_config(text)
    assert message in str(error.value)
    assert "CANARY" not in str(error.value)
    assert "\n" not in str(error.value)


def test_cameras_share_settings_through_merge_keys(load_config):
    text = "cameras:\n  a: &a {url: rtsp://c.example/1, mode: off, password: !!str 01}\n  b: {mode: always, <<: *a}"
    camera = load_config(text).cameras["b"]
    assert (camera.url.host, camera.mode, camera.secret) == ("c.example", "always", "01")


def test_defaults_apply_to_settings_that_a_camera_omits(load_config, tmp_path):
    (tmp_path / "secret").write_text("from-file")
    cameras = load_config(
        "defaults: {strength: 0.9, username: all, password: shared, encoder: {bitrate: 2M, fps: 10}, sub: {fps: 5}}\n"
        "cameras:\n"
        "  inheriting: {url: 'rtsp://c.example/1'}\n"
        "  custom: {url: 'rtsp://c.example/2', strength: 0.5, password_file: secret, encoder: {crf: 20}, sub: off}\n"
        "  url_login: {url: 'rtsp://me:mine@c.example/3'}\n"
    ).cameras
    logins = [(camera.source.username, camera.source.password) for camera in cameras.values()]
    assert logins == [("all", "shared"), ("all", "from-file"), ("me", "mine")]
    inheriting = cameras["inheriting"]
    custom = cameras["custom"]
    assert (inheriting.strength, inheriting.encoder, inheriting.sub.fps) == (
        0.9,
        schema.Encoding(bitrate="2M", fps=10),
        5,
    )
    assert (custom.strength, custom.encoder, custom.sub) == (0.5, schema.Encoding(crf=20, fps=10), None)


def test_area_is_a_rectangle_or_a_polygon(load_config):
    camera = load_config(
        CAMERA_YAML + "    untouched: [[0, 0, 0.4, 0.08], [[0, 0], [1, 0], [1, 1], [0.5, 0.2]]]"
    ).cameras["lobby"]
    assert camera.untouched == ((0, 0, 0.4, 0.08), ((0, 0), (1, 0), (1, 1), (0.5, 0.2)))


def test_secrets_come_from_variables_and_files(load_config, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "a: b # ${c}")
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    config = load_config("auth: {password_file: secret}\n" + CAMERA_YAML + "    password: ${SECRET}$${KEPT}")
    assert (config.auth.secret, config.cameras["lobby"].source.password) == ("from-a-file", "a: b # ${c}${KEPT}")
    assert "from-a-file" not in repr(config)
    assert "KEPT" not in repr(config)


def test_options_override_the_file_which_overrides_the_environment(load_config, monkeypatch):
    monkeypatch.setenv("UNDOME_RTSP_PORT", "1")
    assert load_config("cameras:").rtsp.port == 1
    assert load_config("rtsp: {port: 2}").rtsp.port == 2
    assert load_config("rtsp: {port: 2}", **{"rtsp.port": 3}).rtsp.port == 3


def test_single_camera_is_read_from_the_environment(monkeypatch):
    assert not ConfigSource().load().cameras
    monkeypatch.setenv("UNDOME_CAMERA_URL", "rtsp://viewer@camera.example/1")
    monkeypatch.setenv("UNDOME_CAMERA_PASSWORD", "p%41")
    assert ConfigSource().load().cameras["camera"].source.url == "rtsp://viewer:p%2541@camera.example:554/1"


@given(st.text(min_size=1), st.text(min_size=1))
def test_credentials_are_percent_encoded_exactly_once(username, password):
    address = RtspAddress("camera.example", 554, "/a?b=c", username, password)
    assert RtspAddress.parse(address.url) == address
    assert unquote(urlsplit(address.url).password) == password


@pytest.mark.parametrize("password", ["p@ss#1", "a/b?c:d", "@@"])
def test_unencoded_password_in_the_url_is_parsed(password):
    assert RtspAddress.parse(f"rtsp://admin:{password}@[::1]:81/s") == RtspAddress("::1", 81, "/s", "admin", password)


def test_password_in_the_path_is_a_secret():
    address = RtspAddress.parse("rtsp://camera.example:554/user=admin&password=p@ss&channel=1")
    assert address.host == "camera.example"
    assert "p@ss" in address.secrets
    assert "my_p@ss" in RtspAddress.parse("rtsp://camera.example/user=admin_password=my_p%40ss_channel=1").secrets
