import io
import resource
import socket
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path
from urllib.error import HTTPError

import cv2
import httpx
import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from rig.clips import SCENE
from rig.street import SUN, draw_street
from undome.filter.image import clean_image
from undome.filter.options import Options
from undome.web.upload_parameters import MAX_UPLOAD_BYTES, MAX_UPLOADS
from undome_cli.bench.service_process import ServiceProcess, wait_until


def encode_image(image, format="PNG"):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format)
    return file.getvalue()


def decode_response(response):
    return np.asarray(Image.open(io.BytesIO(response.content)))


RING_PNG = encode_image(SCENE.render_reflected(0))


@pytest.fixture(scope="module")
def service(dome, tmp_path_factory):
    cameras = {"lobby": {"url": dome.url}, "away": {"url": dome.with_path("nothing").url}}
    log_path = tmp_path_factory.mktemp("http") / "log"
    with log_path.open("wb") as file, ServiceProcess(log_path.parent, {"cameras": cameras}, file) as service:
        service.log = log_path
        service.wait_until_ready()
        wait_until(lambda: service.get_cameras()["lobby"]["filter"] == "removing a reflection", "the filter")
        assert "uploads" not in service.get_processes()
        yield service


@pytest.fixture
def client(service):
    with httpx.Client(base_url=service.get_http_url(""), timeout=60) as http_client:
        yield http_client


def test_body_and_form_uploads_match_the_image_filter(client, estimator):
    expected = clean_image(estimator, SCENE.render_reflected(0), Options()).picture
    for response in (client.post("/v1/clean", content=RING_PNG), client.post("/v1/clean", files={"file": RING_PNG})):
        assert response.headers["content-type"] == "image/png"
        assert response.headers["x-undome-changed"] == "true"
        assert (decode_response(response) == expected).all()
    assert cv2.PSNR(expected, SCENE.render_clean(0)) > cv2.PSNR(SCENE.render_reflected(0), SCENE.render_clean(0)) + 4


def test_a_cleaned_image_is_marked(client, model):
    assert f"model {model.hash}".encode() in client.post("/v1/clean", content=RING_PNG).content


def test_an_image_without_glare_is_returned_unchanged(client):
    for query, data in (
        ("", encode_image(SCENE.render_clean(0), "JPEG")),
        ("?mode=off", RING_PNG),
        ("?strength=0", RING_PNG),
    ):
        assert client.post(f"/v1/clean{query}", content=data).content == data


def test_a_form_may_carry_a_reference(client):
    veiled = encode_image(SUN.add_glare(draw_street()))
    same_view, other_view = (
        client.post("/v1/clean", files={"file": veiled, "reference": encode_image(draw_street(seed))})
        for seed in (0, 1)
    )
    assert cv2.PSNR(decode_response(same_view), draw_street()) > 30
    assert other_view.content == client.post("/v1/clean", content=veiled).content
    assert [response.headers["x-undome-known-view"] for response in (same_view, other_view)] == ["true", "false"]


def test_strength_scales_the_subtraction(client):
    half_sum, full_sum = (
        decode_response(client.post(f"/v1/clean?strength={strength}", content=RING_PNG)).sum() for strength in (0.5, 1)
    )
    assert full_sum < half_sum < SCENE.render_reflected(0).sum()


@pytest.mark.parametrize(
    ("request_parts", "status"),
    [
        ({"content": b""}, 415),
        ({"content": b"http://127.0.0.1/picture.png"}, 415),
        ({"content": RING_PNG[:5000]}, 415),
        ({"files": {"other": RING_PNG}}, 400),
        ({"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=x"}}, 400),
        ({"content": b"junk", "headers": {"content-type": "multipart/form-data"}}, 400),
        ({"content": RING_PNG, "params": {"strength": "nan"}}, 422),
        ({"files": {"file": RING_PNG, "reference": b"junk"}}, 415),
        ({"files": {"file": RING_PNG}, "data": {"reference": "clear.png"}}, 400),
        ({"content": RING_PNG, "params": {"camera": "../lobby"}}, 404),
        ({"content": RING_PNG, "params": {"passes": 99}}, 422),
    ],
)
def test_invalid_uploads_are_rejected(client, request_parts, status):
    response = client.post("/v1/clean", **request_parts)
    assert response.status_code == status
    assert response.json()["detail"]


def start_upload(service, length, query=""):
    connection = socket.create_connection(("127.0.0.1", service.http_port), 30)
    connection.sendall(
        f"POST /v1/clean{query} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()
    )
    return connection


def test_oversized_uploads_are_rejected_under_a_memory_limit(service, client):
    main = service.get_processes()["main"]
    assert client.post("/v1/clean", content=RING_PNG).is_success
    soft_limit, hard_limit = main.rlimit(resource.RLIMIT_DATA)
    main.rlimit(resource.RLIMIT_DATA, (main.memory_info().data + (200 << 20), hard_limit))
    try:
        with start_upload(service, MAX_UPLOAD_BYTES + 1) as connection:
            assert b" 413 " in connection.recv(99)
        with pytest.raises(HTTPError, match="413"):  # this client reads only after sending the whole body
            service.send_request("/v1/clean", bytes(MAX_UPLOAD_BYTES + 1))
        assert client.post("/v1/clean", content=(bytes(1 << 20) for _ in range(65))).status_code == 413
        assert client.post("/v1/clean", content=encode_image(Image.new("1", (13000, 13000)))).status_code == 413
        assert client.post("/v1/clean", content=encode_image(Image.new("L", (4000, 4000)))[:3000]).status_code == 415
    finally:
        main.rlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))


def test_excess_uploads_are_rejected_and_other_routes_work(service, client):
    with ExitStack() as stack:
        for _ in range(MAX_UPLOADS):
            stack.enter_context(start_upload(service, 10))
        wait_until(lambda: client.post("/v1/clean").status_code == 503, "a 503 response")
        assert client.get("/v1/cameras/lobby/snapshot").is_success
    wait_until(lambda: client.post("/v1/clean", content=RING_PNG).is_success, "a free upload slot")


def test_the_upload_process_has_low_priority_and_a_memory_limit(service, client):
    assert client.post("/v1/clean", content=RING_PNG).is_success
    main, uploads = (service.get_processes()[name] for name in ("main", "uploads"))
    assert uploads.nice() > main.nice()
    assert Path(f"/proc/{uploads.pid}/oom_score_adj").read_text() == "1000\n"
    limits = uploads.rlimit(resource.RLIMIT_DATA)
    assert 0 < limits[0] < 3 << 30
    uploads.rlimit(resource.RLIMIT_DATA, (uploads.memory_info().data + (100 << 20), limits[1]))
    try:
        response = client.post("/v1/clean", content=encode_image(Image.new("L", (8192, 4320))))
    finally:
        uploads.rlimit(resource.RLIMIT_DATA, limits)
    assert response.status_code == 503
    assert "memory" in response.json()["detail"]


def test_killing_the_upload_process_returns_503_and_restarts_no_other_process(service, client):
    assert client.post("/v1/clean", content=RING_PNG).is_success
    other_processes = service.get_processes()
    uploads = other_processes.pop("uploads")
    descriptor_count = other_processes["main"].num_fds()
    uploads.suspend()
    with start_upload(service, 4) as connection:
        connection.sendall(b"body")
        wait_until(lambda: other_processes["main"].num_fds() >= descriptor_count + 2, "the upload to be proxied")
        uploads.kill()
        response = HTTPResponse(connection)
        response.begin()
        assert response.status == 503
        assert b"ended" in response.read()
    wait_until(lambda: client.post("/v1/clean", content=RING_PNG).is_success, "a new process")
    assert other_processes.items() <= service.get_processes().items()


def test_unread_responses_hold_no_memory_in_the_main_process(service, client):
    large_bmp = encode_image(np.zeros((2000, 4000, 3), np.uint8), "BMP")
    main = service.get_processes()["main"]
    initial_rss = main.memory_info().rss
    with ExitStack() as stack:
        connections = [
            stack.enter_context(start_upload(service, len(large_bmp), "?mode=off")) for _ in range(MAX_UPLOADS)
        ]
        for part in (large_bmp[:-1], large_bmp[-1:]):  # the uploads end together, or the first response might time out
            for connection in connections:
                connection.sendall(part)
        assert [connection.recv(12) for connection in connections] == [b"HTTP/1.1 200"] * MAX_UPLOADS
        assert [client.post("/v1/clean", content=large_bmp).status_code for _ in range(2)] == [503] * 2
        assert main.memory_info().rss - initial_rss < 2 * len(large_bmp)
    wait_until(lambda: client.post("/v1/clean", content=RING_PNG).is_success, "a free upload slot")


@pytest.mark.parametrize("sent", [b"", b"GET / HT", b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n"])
def test_idle_connections_cannot_exhaust_the_descriptors(service, sent):
    processes = service.get_processes()
    limits = processes["main"].rlimit(resource.RLIMIT_NOFILE)
    processes["main"].rlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        with ExitStack() as stack:
            for _ in range(200):
                stack.enter_context(socket.create_connection(("127.0.0.1", service.http_port), 30)).sendall(sent)
            assert service.send_request("/healthz") == b"ok\n"
            assert service.send_request("/v1/cameras/lobby/snapshot")
            assert processes["main"].num_fds() < 64
    finally:
        processes["main"].rlimit(resource.RLIMIT_NOFILE, limits)
    assert service.get_processes() == processes
    assert 1 <= service.log.read_text().count("as many connections") <= 2


def test_pending_snapshots_hold_no_threads_and_block_no_other_route(service, client):
    main, worker = (service.get_processes()[name] for name in ("main", "lobby worker"))
    thread_count = main.num_threads()
    with ExitStack() as stack:
        worker.suspend()
        try:
            connections = [
                stack.enter_context(socket.create_connection(("127.0.0.1", service.http_port), 30)) for _ in range(60)
            ]
            for connection in connections:
                connection.sendall(b"GET /v1/cameras/lobby/snapshot HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert client.get("/v1/cameras/lobby").is_success
            assert client.get("/").is_success
            assert main.num_threads() < thread_count + 5
        finally:
            worker.resume()
        assert {connection.recv(12) for connection in connections} == {b"HTTP/1.1 200"}


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_a_cross_origin_request_is_rejected(client, headers):
    assert client.get("/v1/cameras/lobby/snapshot", headers=headers).status_code == 403
    assert client.post("/v1/clean", content=RING_PNG, headers=headers).status_code == 403


def test_a_link_to_the_dashboard_works(client):
    assert client.get("/", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}).is_success


def test_the_status_has_the_filter_state_and_its_description(service):
    status = wait_until(
        lambda: (lobby := service.get_cameras()["lobby"])["filter_state"] == "removing" and lobby, "glare"
    )
    assert status["filter"] == "removing a reflection"


def test_status_and_snapshots(client, service):
    assert client.get("/v1/cameras/lobby").json()["urls"] == {
        "cleaned": service.get_stream_url("lobby"),
        "raw": service.get_stream_url("lobby/raw"),
    }
    original, cleaned = np.split(decode_response(client.get("/v1/cameras/lobby/snapshot?view=both&height=180")), 2)
    assert cleaned.shape == (180, 320, 3)
    assert cleaned.sum() < original.sum()
    assert [client.get(f"/v1/cameras/{name}/snapshot").status_code for name in ("away", "nobody")] == [503, 404]
    assert client.post("/v1/cameras", json={}).status_code == 405


def test_metrics(client):
    wait_until(lambda: client.get("/v1/cameras/lobby").json()["is_published"], "the stream")
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {
        (sample.name, sample.labels.get("camera")): sample.value for family in families for sample in family.samples
    }
    assert values["undome_camera_reflection_strength", "lobby"] > 0
    assert values["undome_camera_filter_up", "lobby"] == 1
    assert values["undome_camera_up", "lobby"] == 1
    assert values["undome_camera_up", "away"] == 0
    assert values["undome_ready", None] == 1
