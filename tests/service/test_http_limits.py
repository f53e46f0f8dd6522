"""The HTTP server's limits, with short timeouts and a small application."""

import asyncio
import base64
import os
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from undome.config.access import Credentials
from undome.filter.options import Mode, Options
from undome.media.views import View
from undome.runtime.service_paths import ServicePaths
from undome.web import login_throttle, responses, server, shared_snapshots, upload_proxy
from undome.web.auth import AuthMiddleware
from undome.web.connection import HttpTimeouts
from undome.web.upload_cleaning import PixelBudget
from undome.web.upload_parameters import UploadParameters
from undome_cli.bench.service_process import wait_until

LARGE_BYTES = 16 << 20
SHORT_TIMEOUTS = HttpTimeouts(headers_s=0.3, body_s=0.3, unread_s=0.3)
LONG_TIMEOUTS = HttpTimeouts(headers_s=600, body_s=600, unread_s=600)
LOGIN = ("nvr", "right")


@pytest.fixture(autouse=True)
def _disable_shutdown_timeout(monkeypatch):
    monkeypatch.setattr(server, "SHUTDOWN_TIMEOUT_S", 0)


def build_get_request(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


UPLOAD_REQUEST = b"POST /upload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"


@contextmanager
def run_server(timeouts, credentials=None):
    app = FastAPI()
    app.add_middleware(AuthMiddleware, credentials=credentials)
    for path in ("/", "/healthz"):
        app.get(path)(lambda: "ok")
    app.get("/large")(lambda: Response(bytes(LARGE_BYTES)))

    @app.post("/upload")
    async def handle_upload(request: Request):
        with suppress(ClientDisconnect):
            await request.body()

    http = server.BoundedServer(app, timeouts)
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as clients:

        def open_connection(sent=b""):
            connection = clients.enter_context(socket.create_connection(listener.getsockname(), 30))
            connection.sendall(sent)
            return connection

        thread = threading.Thread(target=asyncio.run, args=(http.serve([listener]),))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            yield SimpleNamespace(url=url, connect=open_connection, connections=http.server_state.connections)
        finally:
            clients.close()
            http.should_exit = True
            thread.join()


def read_until_closed(connection):
    data = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            data += chunk
    return data


def test_every_wait_state_times_out():
    with run_server(SHORT_TIMEOUTS) as http:
        silent, keep_alive, headers, body, unread = map(
            http.connect, (b"", build_get_request("/"), b"GET / HT", UPLOAD_REQUEST, build_get_request("/large"))
        )
        assert unread.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: not http.connections, "the timeouts")
        assert read_until_closed(silent) == b""
        assert read_until_closed(keep_alive).endswith(b'"ok"')
        assert len(read_until_closed(unread)) < LARGE_BYTES
        assert b" 408 " in read_until_closed(headers)
        assert b"body took over 0.3 s" in read_until_closed(body)


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nX: ", UPLOAD_REQUEST], ids=["headers", "body"])
def test_a_slow_sender_does_not_extend_the_timeout(start):
    with run_server(SHORT_TIMEOUTS) as http, pytest.raises(ConnectionError):
        connection = http.connect(start)
        for _ in range(1000):
            connection.sendall(b"x")
            time.sleep(0.02)


@pytest.mark.parametrize(
    "sent",
    [build_get_request("/"), UPLOAD_REQUEST, build_get_request("/large"), build_get_request("/openapi.json") * 300],
    ids=["keep-alive", "body", "unread", "pipelined"],
)
def test_a_full_server_evicts_connections(monkeypatch, sent):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 4)
    monkeypatch.setattr(server, "STALLED_AFTER_S", 0.1)
    with run_server(LONG_TIMEOUTS) as http:
        for _ in range(8):
            http.connect(sent)
        assert httpx.get(f"{http.url}/healthz", timeout=30).is_success
        assert len(http.connections) <= 4


def test_unread_responses_share_a_memory_limit(monkeypatch):
    monkeypatch.setattr(responses, "MAX_UNREAD_BYTES", 2 * LARGE_BYTES)
    with run_server(LONG_TIMEOUTS) as http:
        unread = []
        for status in (b"200", b"200", b"503"):
            unread.append(http.connect(build_get_request("/large")))
            assert unread[-1].recv(12).endswith(status)
        unread[0].close()
        wait_until(lambda: len(httpx.get(f"{http.url}/large").content) == LARGE_BYTES, "free buffer capacity")


def test_parallel_failed_logins_are_throttled_and_other_sources_are_not(caplog):
    def build_login_request(index):
        token = base64.b64encode(f"nvr:guess{index}".encode())
        return build_get_request("/")[:-2] + b"X-Forwarded-For: 192.0.2.%d\r\nAuthorization: Basic %b\r\n\r\n" % (
            index,
            token,
        )

    with run_server(LONG_TIMEOUTS, Credentials(*LOGIN)) as http:
        started_s = time.monotonic()
        connections = [http.connect(build_login_request(index)) for index in range(60)]
        with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2")) as other_client:
            assert other_client.get(http.url, auth=LOGIN).is_success
        statuses = Counter()
        for connection in connections:
            connection.setblocking(False)
            with suppress(BlockingIOError):
                statuses[int(connection.recv(12).split()[1])] += 1
        max_attempts = login_throttle.FREE_ATTEMPTS + (time.monotonic() - started_s) / login_throttle.ATTEMPT_INTERVAL_S
    assert login_throttle.FREE_ATTEMPTS <= statuses[401] <= max_attempts
    assert statuses[429] > 30
    assert caplog.messages == ["a wrong HTTP username or password came from 127.0.0.1"]


def test_throttling_does_not_reveal_validity_and_admits_a_valid_login():
    async def make_attempts():
        throttle = login_throttle.LoginThrottle(interval_s=600)
        for _ in range(login_throttle.FREE_ATTEMPTS):
            await throttle.throttle_attempt("a", False, max_waiting=9)
        for is_valid in (False, True):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(throttle.throttle_attempt("a", is_valid, max_waiting=9), 0.01)
            with pytest.raises(login_throttle.TooManyAttemptsError):
                await throttle.throttle_attempt("a", is_valid, max_waiting=0)
        throttle = login_throttle.LoginThrottle(interval_s=0.01)
        for is_valid in [False] * 10 + [True]:
            await asyncio.wait_for(throttle.throttle_attempt("a", is_valid, max_waiting=9), 30)

    asyncio.run(make_attempts())


def test_failures_from_many_sources_are_counted_in_a_few_lines(caplog):
    async def record_failures():
        log = login_throttle.FailureLog(interval_s=0)
        for index in [0] * 99 + list(range(1000)):
            log.record_failure(login_throttle.get_source_address(f"::ffff:10.0.{index // 256}.{index % 256}"))
        await asyncio.sleep(0.01)

    asyncio.run(record_failures())
    assert len(caplog.messages) == login_throttle.MAX_NAMED_SOURCES + 1
    assert "990 from other addresses, 100 from 10.0.0.0" in caplog.messages[-1]


def test_identical_snapshot_requests_share_a_fetch_and_fetches_are_serialized_per_camera(monkeypatch):
    fetched = []
    cameras = {Path(name): threading.Lock() for name in "ab"}

    def request_snapshot(camera, request):
        assert cameras[camera].acquire(blocking=False)
        time.sleep(0.02)
        fetched.append((camera, request.height))
        cameras[camera].release()
        return f"{camera}{request.height}"

    async def request_snapshots(variants_requested, max_waiting):
        snapshots = shared_snapshots.SharedSnapshots()
        requests = (
            snapshots.fetch_snapshot(camera, View.CLEANED, height, max_waiting) for camera, height in variants_requested
        )
        return await asyncio.gather(*requests, return_exceptions=True)

    monkeypatch.setattr(shared_snapshots, "request_snapshot", request_snapshot)
    variants = [(camera, height) for camera in cameras for height in (90, 180, None)]
    *images, error = asyncio.run(request_snapshots(variants * 10 + variants[:1], max_waiting=60))
    assert images == [f"{camera}{height}" for camera, height in variants] * 10
    assert Counter(fetched) == Counter(variants)
    assert isinstance(error, shared_snapshots.BusyError)


def test_a_large_image_reserves_the_whole_pixel_budget():
    budget = PixelBudget(100)
    active = []
    combinations = set()

    def clean_image(pixel_count):
        with budget.reserve_pixels(pixel_count):
            active.append(pixel_count)
            combinations.add(tuple(active))
            time.sleep(0.02)
            active.remove(pixel_count)

    threads = [threading.Thread(target=clean_image, args=(pixel_count,)) for pixel_count in (1, 1, 1, 90, 1, 90, 500)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert combinations - {(1, 1)} == {(1,), (90,), (500,)}


PARAMETERS = UploadParameters(Options(), Path("inference"), "hash", None)


class FakeService:
    """Records when the upload process would start and stop."""

    def __init__(self, directory):
        self.events = []
        self.paths = ServicePaths(directory, directory)
        self.supervisor = SimpleNamespace(get_report={}.get)

    def add_job(self, _):
        self.events.append("start")

    def remove_job(self, _):
        self.events.append("stop")


def test_the_upload_process_runs_only_around_uploads(monkeypatch, tmp_path):
    monkeypatch.setattr(upload_proxy, "IDLE_TIMEOUT_S", 0)
    monkeypatch.setattr(upload_proxy, "START_TIMEOUT_S", 0.5)
    service = FakeService(tmp_path)

    async def upload_twice():
        proxy = upload_proxy.UploadProxy(service)
        for _ in range(2):
            service.events.append("upload")
            with pytest.raises(HTTPException, match="did not start"):
                await proxy.forward_upload(PARAMETERS, "", b"")
            await asyncio.sleep(0.01)

    asyncio.run(upload_twice())
    assert service.events == ["upload", "start", "stop"] * 2


def test_an_upload_process_that_never_responds_is_stopped(monkeypatch, tmp_path):
    monkeypatch.setattr(upload_proxy, "UPLOAD_TIMEOUT_S", 0.2)
    service = FakeService(tmp_path)
    with (
        socket.create_server(str(tmp_path / "uploads.1"), family=socket.AF_UNIX),
        pytest.raises(HTTPException, match=r"503: Cleaning took over 0\.2 s"),
    ):
        asyncio.run(upload_proxy.UploadProxy(service).forward_upload(PARAMETERS, "", b"image"))
    assert service.events == ["start", "stop"]


def test_upload_parameters_survive_their_header():
    areas = (0, 0, 0.5, 0.25), ((0, 0), (1, 0), (1, 1), (0, 1))
    directory = Path(os.fsdecode(b"/st\xc3\xa4te/\xff\n"))
    parameters = UploadParameters(Options(Mode.ALWAYS, 0.3, 2, areas), directory, "hash", directory, preview=True)
    header = parameters.encode_header()
    assert header.isascii()
    assert header.isprintable()
    assert UploadParameters.decode_header(header) == parameters
    assert UploadParameters.decode_header(header).options.mode is Mode.ALWAYS
