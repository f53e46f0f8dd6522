"""The ASGI application of the upload process. Only the main process calls it, and it enforces the size limit."""

import io
import logging
from collections.abc import AsyncIterator
from functools import partial

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from undome.media.memory import is_out_of_memory
from undome.web.responses import RETRY_AFTER_HEADERS, SLICE_BYTES
from undome.web.upload_cleaning import UploadCleaner
from undome.web.upload_parameters import MAX_UPLOAD_BYTES, PARAMETERS_HEADER, UploadParameters

log = logging.getLogger(__name__)


async def _read_form(request: Request) -> tuple[bytes, bytes | None]:
    parser = MultiPartParser(request.headers, request.stream(), max_files=2, max_fields=8)
    parser.spool_max_size = MAX_UPLOAD_BYTES  # never spool to disk
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, error.message) from None
    try:
        if not isinstance(file := form.get("file"), UploadFile):
            raise HTTPException(400, "The form needs the image in its field `file`.")
        if isinstance(reference := form.get("reference"), str):
            raise HTTPException(400, "The form's field `reference` must hold an image file.")
        return await file.read(), await reference.read() if reference else None
    finally:
        await form.close()


async def _read_files(request: Request) -> tuple[bytes, bytes | None]:
    """The image, and its reference if there is one. `Request.body` would keep them until the response is sent."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _read_form(request)
    body = io.BytesIO()
    async for chunk in request.stream():
        body.write(chunk)
    return body.getvalue(), None


def _build_error_response(error: Exception) -> Response:
    if is_out_of_memory(error):
        log.warning("an upload was refused for lack of memory")
        detail = "There is not enough memory for this image now. Try again, or scale it down."
        return JSONResponse({"detail": detail}, 503, RETRY_AFTER_HEADERS)
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    log.error("an upload could not be cleaned", exc_info=error)
    return JSONResponse({"detail": "The image could not be cleaned. The log says why."}, 500)


async def _slice_body(body: bytes | memoryview) -> AsyncIterator[bytes | memoryview]:
    """The server copies whatever it is given to send."""
    for start in range(0, len(body), SLICE_BYTES):
        yield body[start : start + SLICE_BYTES]


async def _handle_upload(cleaner: UploadCleaner, request: Request) -> Response:
    try:
        parameters = UploadParameters.decode_header(request.headers[PARAMETERS_HEADER])
        response = await run_in_threadpool(cleaner.clean_upload, parameters, *await _read_files(request))
    except ClientDisconnect:
        return Response(status_code=408)
    except Exception as error:
        return _build_error_response(error)
    return StreamingResponse(_slice_body(response.body), headers=response.headers)


def create_upload_app() -> Starlette:
    return Starlette(routes=[Route("/", partial(_handle_upload, UploadCleaner()), methods=["POST"])])
