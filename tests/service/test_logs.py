import logging
import subprocess
import sys

import pytest

from undome import logs
from undome.config.address import RtspAddress

COMMON_MESSAGES = (
    "camera: the camera refused the password (401). Check cameras.camera.password.",
    "front-1: cannot read from 127.0.0.1:554 (Connection refused). Next try in 1 min.",
    "cameras.lobby.password: is empty. must look like rtsp://HOST:PORT/PATH",
    "RtspAddress(host='camera', port=554, username='admin'), KeyError: 'camera', Chunk(is_keyframe=True)",
    "rtsp://127.0.0.1:8654/camera and rtsp://camera.example/admin/1",
    'File "/opt/undome/relay/camera.py", line 1, in packets',
)


@pytest.fixture(autouse=True)
def _clear_secrets(monkeypatch):
    for name in ("_secrets", "_public_names", "_patterns", "_path_segment_pattern"):
        monkeypatch.setattr(logs, name, set())


@pytest.mark.parametrize("password", ["camera", "admin", "1", "554", "is", "password", "Connection refused", ".", "a"])
def test_a_common_word_is_redacted_only_where_it_is_a_password(password):
    logs.register_secrets([password])
    assert tuple(map(logs.redact_secrets, COMMON_MESSAGES)) == COMMON_MESSAGES
    url = RtspAddress("camera.example", 554, "/stream1", "admin", password).url
    assert logs.redact_secrets(f"Server returned 401: {url!r}") == (
        "Server returned 401: 'rtsp://admin:***@camera.example:554/stream1'"
    )
    for template in (
        "rtsp://admin:{}@camera/1a",
        "rtsp://cam/user=admin&password={}&channel=1",
        "rtsp://cam/user=admin_password={}_channel=1",
        "Login(username='admin', password='{}')",
        '{{"user": "nvr", "pass": "{}"}}',
        "password: {}",
        "('viewer', '{}')",
    ):
        assert logs.redact_secrets(template.format(password)) == template.format("***")


def test_a_password_in_a_path_segment_redacts_the_whole_path():
    logs.register_secrets(["1"])
    assert logs.redact_secrets("'rtsp://admin:1@cam/admin/1/main' failed") == "'rtsp://admin:***@cam/***' failed"


@pytest.mark.parametrize("password", ["hunter2", "p@ss/1", "it's \\ mine", "correct horse battery", "12345678"])
def test_a_distinctive_password_is_redacted_anywhere(password):
    logs.register_secrets([password])
    assert logs.redact_secrets(f"bad value x{password}x") == "bad value x***x"
    assert logs.redact_secrets(repr(ValueError(password)))[12:-2] == "***"


def test_a_password_equal_to_a_camera_name_does_not_redact_the_name():
    logs.register_secrets(["front-1"], public_names=["front-1"])
    assert logs.redact_secrets("front-1: rtsp://admin:front-1@cam/s") == "front-1: rtsp://admin:***@cam/s"


def test_a_url_is_redacted_even_if_its_password_is_not_known():
    assert (
        logs.redact_secrets("/etc/rtsp:/admin:p@ss/1@cam/s?token=a_b&c=1") == "/etc/rtsp:/admin:***@cam/s?token=***&c=1"
    )


def test_a_threads_traceback_is_redacted():
    script = (
        "import threading; from undome import logs; logs.start_logging(); logs.register_secrets(['camera'])\n"
        "threading.Thread(target=open, args=['rtsp://admin:' + 'camera' + '@camera.example/s']).start()"
    )
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "Traceback" in log
    assert "rtsp://admin:***@camera.example/s" in log
    assert ":camera@" not in log


def test_a_repeating_warning_is_counted():
    now_s = [0.0]
    repeat_filter = logs.RepeatFilter(lambda: now_s[0])
    records = [logging.makeLogRecord({"msg": "down", "levelno": logging.WARNING}) for _ in range(4)]
    assert [repeat_filter.filter(record) for record in records[:3]] == [True, False, False]
    now_s[0] = 61
    assert repeat_filter.filter(records[3])
    assert "2 times" in records[3].getMessage()
