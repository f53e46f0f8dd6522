"""`/v1/cameras`: each camera's status, its newest frame, and changing its settings."""

import json
import logging
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from undome.config.key_locations import KeyLocations
from undome.config.schema import Camera
from undome.config.source import format_validation_error
from undome.errors import UndomeError
from undome.media.views import REMOVED_GAIN, View
from undome.relay.spec import CameraState
from undome.runtime.overrides import Adjustments
from undome.runtime.service import Service
from undome.runtime.status import CameraStatus, get_camera_status, get_camera_statuses
from undome.web.auth import get_host_name
from undome.web.bodies import read_limited_body
from undome.web.login_throttle import get_source_address
from undome.web.openapi import JPEG_RESPONSES, NO_CAMERA_RESPONSES, Responses, build_examples
from undome.web.responses import RETRY_AFTER_HEADERS
from undome.web.shared_snapshots import BusyError, SharedSnapshots

log = logging.getLogger(__name__)

MAX_CHANGE_BYTES = 64 << 10
NO_SUCH_CAMERA = "No camera has this name. /v1/cameras lists them."
VIEW_HELP = f"`both` is the original above the cleaned frame. `removed` is brightened {REMOVED_GAIN} times"
SNAPSHOT_RESPONSES: Responses = {
    **JPEG_RESPONSES,
    **NO_CAMERA_RESPONSES,
    503: {"description": "The camera has no current frame, or too many requests are waiting"},
}
ADMIN_RESPONSES: Responses = {
    401: {"description": "No login, or a wrong one"},
    403: {"description": "The recorders' password in place of `admin_password`, or a request from another web page"},
    **NO_CAMERA_RESPONSES,
}
CHANGE_RESPONSES: Responses = {
    **ADMIN_RESPONSES,
    413: {"description": f"The body is over {MAX_CHANGE_BYTES >> 10} KB"},
    422: {"description": "The body is not JSON, or a setting is unknown or out of range. Nothing was changed"},
    507: {"description": "The state folder cannot keep the change. Nothing was changed"},
}
ADJUSTMENTS_SCHEMA = Adjustments.model_json_schema(ref_template="#/components/schemas/{model}")
del ADJUSTMENTS_SCHEMA["$defs"]  # the status models already add them to the document
CHANGE_OPENAPI_EXTRA = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": ADJUSTMENTS_SCHEMA}}},
    **build_examples(
        """-X PATCH -d '{"strength": 0.8, "untouched": [[0, 0, 0.4, 0.08]]}' HOST/v1/cameras/lobby""",
        """-X PATCH -d '{"strength": null}' HOST/v1/cameras/lobby""",
    ),
}


def get_camera_settings(service: Service, name: str) -> Camera:
    if (camera := service.config.cameras.get(name)) is None:
        raise HTTPException(404, NO_SUCH_CAMERA)
    return camera


async def _read_adjustments(request: Request) -> Adjustments:
    """Ignores the content type, since `curl -d` labels JSON as a form."""
    try:
        if (body := await read_limited_body(request.stream(), MAX_CHANGE_BYTES)) is None:
            raise HTTPException(413, f"The body is over {MAX_CHANGE_BYTES >> 10} KB.")
        document = json.loads(body)
    except ClientDisconnect:
        raise HTTPException(408, "The body did not finish.") from None
    except json.JSONDecodeError as error:
        raise HTTPException(422, f"The body is not JSON. {error}.") from None
    except ValueError, RecursionError:
        document = None
    setting_names = ", ".join(Adjustments.model_fields)
    if not isinstance(document, dict) or document.keys() - Adjustments.model_fields.keys():
        raise HTTPException(422, f"The body must be a JSON object with any of {setting_names}, and nothing else.")
    try:
        return Adjustments.model_validate(document)
    except ValidationError as error:
        raise HTTPException(
            422, format_validation_error(error, KeyLocations(list_paths={("untouched",)}), {})
        ) from None


def create_router(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/cameras")
    snapshots = SharedSnapshots()

    @router.get("", name="cameras", openapi_extra=build_examples("HOST/v1/cameras"))
    async def list_cameras(request: Request) -> list[CameraStatus]:
        """Every camera's status."""
        return list(get_camera_statuses(service, get_host_name(request.headers)).values())

    @router.get(
        "/{name}", name="camera", responses=NO_CAMERA_RESPONSES, openapi_extra=build_examples("HOST/v1/cameras/lobby")
    )
    async def get_camera(name: str, request: Request) -> CameraStatus:
        """One camera's status."""
        return get_camera_status(service, name, get_camera_settings(service, name), get_host_name(request.headers))

    @router.patch("/{name}", name="change", responses=CHANGE_RESPONSES, openapi_extra=CHANGE_OPENAPI_EXTRA)
    async def update_camera(name: str, request: Request) -> CameraStatus:
        """Changes settings at once, and keeps them across restarts. `null` gives a setting back to the config."""
        get_camera_settings(service, name)
        adjustments = await _read_adjustments(request)
        try:
            await run_in_threadpool(service.adjust_camera, name, adjustments)
        except KeyError:  # a config reload has just removed the camera
            raise HTTPException(404, NO_SUCH_CAMERA) from None
        except UndomeError as error:
            raise HTTPException(507, str(error)) from None
        if adjustments.specified:
            log.info("%s: %s changed %s", name, _get_client_address(request), ", ".join(adjustments.specified))
        return await get_camera(name, request)

    @router.delete(
        "/{name}/references",
        name="forget",
        status_code=204,
        responses={**ADMIN_RESPONSES, 409: {"description": "The camera has no video"}},
        openapi_extra=build_examples("-X DELETE HOST/v1/cameras/lobby/references"),
    )
    async def forget_view(name: str, request: Request) -> None:
        """Forgets the references of the view that the camera shows now. It then learns that view as it looks now."""
        if (await get_camera(name, request)).state is not CameraState.LIVE:
            raise HTTPException(409, "The camera has no video, so undome cannot tell which view to forget.")
        service.forget_view(name)
        log.info("%s: %s had the view's references forgotten", name, _get_client_address(request))

    @router.get(
        "/{name}/snapshot",
        name="snapshot",
        response_class=Response,
        responses=SNAPSHOT_RESPONSES,
        openapi_extra=build_examples("-o lobby.jpg 'HOST/v1/cameras/lobby/snapshot?height=720'"),
    )
    async def get_snapshot(
        name: str,
        request: Request,
        view: Annotated[View, Query(description=VIEW_HELP)] = View.CLEANED,
        height: Annotated[int | None, Query(ge=16, le=4320, description="The most rows of a view")] = None,
        recent: Annotated[bool, Query(description="A frame of the last 3 s will do, which costs far less")] = False,
    ) -> Response:
        """The newest frame."""
        state = (await get_camera(name, request)).state
        max_waiting = request.state.max_connections // 2
        try:
            jpeg = await snapshots.fetch_snapshot(
                service.paths.get_snapshot_socket(name), view, height, max_waiting, recent
            )
        except BusyError:
            raise HTTPException(
                503, "Too many snapshots are waiting. Try again shortly.", RETRY_AFTER_HEADERS
            ) from None
        if jpeg is None:
            raise HTTPException(503, f"The camera has no current frame. Its state: {state}.", RETRY_AFTER_HEADERS)
        return Response(jpeg, media_type="image/jpeg")

    return router


def _get_client_address(request: Request) -> str:
    return get_source_address(request.client.host if request.client else "")
