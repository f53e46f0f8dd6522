"""`POST /v1/clean`. The main process only streams the bytes to and from the upload process."""

from collections.abc import AsyncIterator
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.requests import ClientDisconnect

from undome.filter.options import HELP, PASSES, STRENGTH, Mode, Options
from undome.runtime.service import Service
from undome.web.cameras import get_camera_settings
from undome.web.connection import HttpTimeouts
from undome.web.openapi import NO_CAMERA_RESPONSES, Responses, build_examples
from undome.web.upload_parameters import MAX_UPLOAD_BYTES, MAX_UPLOADS, UploadParameters

if TYPE_CHECKING:
    from undome.web.upload_proxy import UploadProxy

BINARY_SCHEMA = {"type": "string", "format": "binary"}
REQUEST_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": BINARY_SCHEMA},
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "properties": {
                    "file": {**BINARY_SCHEMA, "description": "The picture"},
                    "reference": {**BINARY_SCHEMA, "description": "The same view at a clearer time"},
                },
                "required": ["file"],
            }
        },
    },
}
EXAMPLES = build_examples(
    "--data-binary @door.jpg -o door-clean.jpg HOST/v1/clean",
    "-F file=@glare.jpg -F reference=@morning.jpg -o glare-clean.jpg 'HOST/v1/clean?strength=0.8'",
)
RESPONSE_HEADERS = {
    "X-Undome-Changed": ("boolean", "Whether anything was removed"),
    "X-Undome-Confidence": ("number", "That there is a ring, from 0 to 1. It is absent if the filter was off"),
    "X-Undome-Known-View": ("boolean", "Whether a reference shows this view. It is absent if there is no reference"),
}
RESPONSES: Responses = {
    200: {
        "description": "The cleaned picture, in the format that came",
        "content": {"image/*": {"schema": BINARY_SCHEMA}},
        "headers": {
            name: {"schema": {"type": json_type}, "description": description}
            for name, (json_type, description) in RESPONSE_HEADERS.items()
        },
    },
    400: {"description": "The form has no file in the field `file`"},
    **NO_CAMERA_RESPONSES,
    408: {"description": f"The upload took more than {HttpTimeouts.body_s} s"},
    413: {"description": f"Over {MAX_UPLOAD_BYTES >> 20} MB, or more pixels than 8K"},
    415: {"description": "Not a whole picture, in a format that undome reads"},
    503: {"description": f"{MAX_UPLOADS} uploads are under way, memory is short, or a process is restarting"},
}


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_UPLOAD_BYTES:
        raise HTTPException(413, f"The upload is over {MAX_UPLOAD_BYTES >> 20} MB.")


async def _stream_body(request: Request) -> AsyncIterator[bytes]:
    byte_count = 0
    try:
        async for chunk in request.stream():
            byte_count += len(chunk)
            _check_size(byte_count)
            yield chunk
    except ClientDisconnect:
        raise HTTPException(408, "The upload did not finish.") from None


def create_router(service: Service) -> APIRouter:
    router = APIRouter()

    @cache
    def get_proxy() -> UploadProxy:
        from undome.web.upload_proxy import UploadProxy  # a service that gets no upload never loads httpx

        return UploadProxy(service)

    @router.post(
        "/v1/clean",
        name="clean",
        response_class=Response,
        responses=RESPONSES,
        openapi_extra={"requestBody": REQUEST_BODY, **EXAMPLES},
    )
    async def clean_upload(
        request: Request,
        mode: Annotated[Mode, Query(description=HELP["mode"])] = Options.mode,
        strength: Annotated[
            float, Query(ge=STRENGTH.min, le=STRENGTH.max, description=HELP["strength"])
        ] = Options.strength,
        passes: Annotated[int, Query(ge=PASSES.min, le=PASSES.max, description=HELP["passes"])] = Options.passes,
        camera: Annotated[str | None, Query(description="Use this camera's model, areas and references.")] = None,
        preview: Annotated[
            bool, Query(description="Answer with a smaller picture for a browser: the original above the cleaned one.")
        ] = False,
    ) -> Response:
        """Cleans a picture, sent as the body or as the multipart field `file`.

        The field `reference` may hold the same view at a clearer time. A veil is then removed too.
        """
        options = Options(mode, strength, passes)
        baseline_directory = None
        if camera is not None:
            settings = get_camera_settings(service, camera)
            options = replace(options, untouched=settings.untouched)
            baseline_directory = service.paths.get_baseline_directory(camera) if settings.veils else None
        _check_size(int(request.headers.get("content-length", 0)))
        inference_socket = service.paths.get_socket(service.models.get_process_name(camera))
        parameters = UploadParameters(
            options, inference_socket, service.models.get_model(camera).hash, baseline_directory, preview
        )
        content_type = request.headers.get("content-type", "")
        return await get_proxy().forward_upload(parameters, content_type, _stream_body(request))

    return router
