"""Cleans uploaded images, with at most one 8K image's pixels in memory."""

import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from PIL import Image
from starlette.exceptions import HTTPException
from starlette.responses import Response

from undome.errors import UndomeError
from undome.filter.image import VeilCallback, clean_image
from undome.filter.veils.detector import VeilDetector
from undome.filter.veils.storage import BaselineStore
from undome.inference.client import InferenceClient, InferenceUnavailableError
from undome.media import image_preview, images
from undome.media.marking import format_mark
from undome.web.responses import RETRY_AFTER_HEADERS
from undome.web.upload_parameters import UploadParameters

MAX_CONCURRENT_IMAGES = 2


class PixelBudget:
    """Reservations are granted in order, so that small images cannot starve a large one."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._available = capacity
        self._queue_lock = threading.Lock()
        self._released = threading.Condition()

    @contextmanager
    def reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        reserved = min(max(pixel_count, self._capacity // MAX_CONCURRENT_IMAGES), self._capacity)
        with self._queue_lock, self._released:
            self._released.wait_for(lambda: self._available >= reserved)
            self._available -= reserved
        try:
            yield
        finally:
            with self._released:
                self._available += reserved
                self._released.notify()


def _read_pixel_count(data: bytes) -> int:
    """From the header. An unreadable header counts as the maximum, and decoding then reports the error."""
    try:
        with Image.open(io.BytesIO(data), formats=images.FORMATS) as image:
            return image.width * image.height
    except Exception:  # Pillow's parsers raise a dozen types
        return images.MAX_PIXELS


def _decode_image(data: bytes, description: str) -> images.DecodedImage:
    try:
        return images.decode_image(data)
    except images.TooManyPixelsError as error:
        raise HTTPException(413, f"The {description} was refused: {error}") from error
    except images.InvalidImageError as error:
        raise HTTPException(415, f"The {description} was refused: {error}") from error


class UploadCleaner:
    def __init__(self) -> None:
        self._budget = PixelBudget(images.MAX_PIXELS)
        self._header_lock = threading.Lock()  # opening a WebP already reserves its canvas
        self._estimators: dict[Path, InferenceClient] = {}  # by socket

    def clean_upload(self, parameters: UploadParameters, data: bytes, reference: bytes | None) -> Response:
        with self._header_lock:
            pixel_count = max(_read_pixel_count(file) for file in (data, reference) if file is not None)
        with self._budget.reserve_pixels(pixel_count):
            return self._clean_image(parameters, data, reference)

    def _clean_image(self, parameters: UploadParameters, data: bytes, reference: bytes | None) -> Response:
        """An uploaded reference takes precedence over the camera's baseline."""
        detect_veil: VeilCallback | None = None
        if reference is not None:
            detect_veil = VeilDetector(reference_rgb=_decode_image(reference, "reference").rgb).detect
        elif parameters.baseline_directory:
            baseline = BaselineStore(parameters.baseline_directory).load()
            detect_veil = partial(VeilDetector(baseline).detect, time_s=time.time())
        image = _decode_image(data, "upload")
        socket = parameters.inference_socket
        estimator = self._estimators.setdefault(socket, InferenceClient(socket))
        try:
            cleaned = clean_image(estimator, image.rgb, parameters.options, detect_veil)
        except InferenceUnavailableError as error:
            raise HTTPException(503, str(error), RETRY_AFTER_HEADERS) from None
        headers = {"X-Undome-Changed": str(cleaned.layer is not None).lower()}
        if detect_veil:
            headers["X-Undome-Known-View"] = str(cleaned.is_known_view).lower()
        if cleaned.confidence is not None:
            headers["X-Undome-Confidence"] = f"{cleaned.confidence:.3f}"
        if parameters.preview:
            preview = image_preview.render_preview(image, cleaned.picture)
            return Response(preview, headers=headers, media_type=image_preview.MEDIA_TYPE)
        try:
            body = image.encode(cleaned.picture, mark=format_mark(estimator.model or parameters.model_hash))
        except UndomeError as error:
            raise HTTPException(413, f"The upload was refused: {error}") from None
        return Response(body, headers=headers, media_type=image.media_type)
