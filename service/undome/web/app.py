"""The HTTP application. Each route's `name` determines its OpenAPI operation ID, which clients depend on."""

from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from undome.runtime.service import Service
from undome.runtime.status import VERSION, ServiceStatus, get_service_status
from undome.web import cameras, episodes, uploads
from undome.web.auth import AuthMiddleware
from undome.web.metrics import StatusCollector
from undome.web.openapi import build_examples

STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(service: Service) -> FastAPI:
    # FastAPI's own reference pages load their scripts from the internet.
    app = FastAPI(title="undome", version=VERSION, docs_url=None, redoc_url=None)
    app.add_middleware(AuthMiddleware, credentials=service.credentials, admin=service.admin_credentials)
    for module in (uploads, cameras, episodes):
        app.include_router(module.create_router(service))
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))

    @app.get("/", include_in_schema=False)
    async def get_dashboard() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def get_api_reference() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "docs.html")

    @app.get("/v1/status", name="status", openapi_extra=build_examples("HOST/v1/status"))
    async def get_status() -> ServiceStatus:
        """The version, the model, and which back end serves and why."""
        return get_service_status(service)

    @app.get(
        "/healthz",
        name="alive",
        response_class=PlainTextResponse,
        responses={503: {"description": "It needs a restart"}},
    )
    async def check_liveness() -> Response:
        """Whether the service is running. It needs no password, and no camera's trouble fails it."""
        return _build_probe_response(service.supervisor.is_alive)

    @app.get("/readyz", name="ready", response_class=PlainTextResponse, responses={503: {"description": "Not ready"}})
    async def check_readiness() -> Response:
        """Whether inference and the RTSP server work. It needs no password."""
        return _build_probe_response(get_service_status(service).is_ready)

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse, openapi_extra=build_examples("HOST/metrics"))
    async def get_metrics() -> Response:
        """The status, for Prometheus."""
        return Response(generate_latest(StatusCollector(service)), media_type=CONTENT_TYPE_LATEST)

    return app


def _build_probe_response(is_healthy: bool) -> Response:
    return PlainTextResponse("ok\n") if is_healthy else PlainTextResponse("not ok\n", 503)
