"""Decodes common image formats to upright 8-bit RGB, and encodes RGB in the original's format."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, JpegImagePlugin, UnidentifiedImageError

from undome.errors import UndomeError
from undome.media import jpeg_completeness
from undome.media.image_metadata import build_metadata_options

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF")
FORMAT_NAMES = "JPEG, PNG, WebP, AVIF, BMP or TIFF"
MAX_PIXELS = 8192 * 4320
MAX_FILE_BYTES = 300_000_000  # uncompressed 8K with four 16-bit channels
MAX_SIDES = {"JPEG": 65_500, "WEBP": 16_383, "AVIF": 32_768}
HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")
# At these qualities, encoding adds far less error than a camera's compression.
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "PNG": {"compress_level": 1},
    "WEBP": {"lossless": True, "method": 0},
    "AVIF": {"quality": 95, "subsampling": "4:4:4", "speed": 9},
}
MAX_REUSED_JPEG_STEP = 15  # the mean quantisation step at quality 90
PRESERVED_INFO_KEYS: tuple[str, ...] = ("exif", "xmp", "dpi", "comment")

_load_lock = threading.Lock()  # Pillow loads an image lazily, and threads may share one image


class InvalidImageError(UndomeError):
    pass


class TooManyPixelsError(UndomeError):
    pass


def get_format(path: Path) -> str | None:
    """Returns the format that the suffix of `path` denotes, or None if it is not in `FORMATS`."""
    name = Image.registered_extensions().get(path.suffix.lower())
    return name if name in FORMATS else None


def is_image_file(path: Path) -> bool:
    """Decides by suffix, or else by content. Motion JPEG has a JPEG header, so its suffixes are excluded first."""
    if get_format(path) or path.suffix.lower() in (".mjpeg", ".mjpg"):
        return bool(get_format(path))
    try:
        Image.open(path, formats=FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except UnidentifiedImageError:
        with path.open("rb") as file:
            return file.read(12)[4:] in HEIF_BRANDS  # FFmpeg would detect it as a video
    except OSError, ValueError, RuntimeError:  # it has an image's header, and decoding will report the error
        return True
    return True


def detect_suffix(path: Path) -> str:
    """Detects the suffix from the content, for an image whose name does not give its format."""
    with suppress(Exception), Image.open(path, formats=FORMATS) as image:  # otherwise decoding will report the error
        return ".jpg" if image.format in ("JPEG", "MPO") else f".{str(image.format).lower()}"
    return ".png"


@dataclass(frozen=True)
class DecodedImage:
    rgb: np.ndarray
    format: str
    _original_bytes: bytes | None  # the original file, if it encodes `rgb` without a rotation
    _image: Image.Image
    _subsampling: int
    _file_bytes: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A file is decoded again, since Pillow pickles neither its comments nor its quantisation tables."""
        if self._file_bytes:
            return decode_image, (self._file_bytes,)
        return DecodedImage, (self.rgb, self.format, None, self._image, self._subsampling)

    @property
    def media_type(self) -> str:
        return Image.MIME[self.format]

    @property
    def rgb_profile(self) -> bytes | None:
        """The ICC profile, or None if it describes grey or CMYK."""
        is_rgb = self._image.mode in ("RGB", "RGBA", "P", "PA")
        return self._image.info.get("icc_profile") if is_rgb else None

    def extract_alpha(self) -> Image.Image | None:
        return self._image.convert("RGBA").getchannel("A") if self._image.has_transparency_data else None

    def _convert_to_original_mode(self, rgb: np.ndarray, with_alpha: bool) -> Image.Image:
        image = Image.fromarray(rgb)
        if Image.getmodebase(self._image.mode) == "L":
            image = image.convert("L")
        if with_alpha and (alpha := self.extract_alpha()):
            image.putalpha(alpha)
        return image

    def to_pillow(self, rgb: np.ndarray) -> Image.Image:
        """Returns a new Pillow image with the pixels `rgb`, and the original's alpha and metadata."""
        if rgb is self.rgb:
            return self._image.copy()
        image = self._convert_to_original_mode(rgb, with_alpha=True)
        preserved_keys = PRESERVED_INFO_KEYS + (() if self._image.mode == "CMYK" else ("icc_profile",))
        image.info = {name: value for name, value in self._image.info.items() if name in preserved_keys}
        return image

    def encode(self, rgb: np.ndarray, format: str | None = None, mark: str | None = None) -> bytes:
        """Encodes `rgb` with the original's metadata and `mark`. Unchanged pixels give the original's bytes."""
        format = format or self.format
        if rgb is self.rgb and format == self.format and self._original_bytes is not None:
            return self._original_bytes
        if (side := max(rgb.shape)) > MAX_SIDES.get(format, MAX_PIXELS):
            raise UndomeError(f"a side of {side:,} exceeds {format}'s limit of {MAX_SIDES[format]:,} pixels. Use .png.")
        image = self._convert_to_original_mode(rgb, with_alpha=format not in ("JPEG", "BMP"))
        options = build_metadata_options(self._image, format, mark) | SAVE_OPTIONS.get(format, {})
        buffer = io.BytesIO()
        image.save(buffer, format, **options | (self._get_jpeg_options() if format == "JPEG" else {}))
        return buffer.getvalue()

    def _get_jpeg_options(self) -> dict[str, Any]:
        """Reuses a high-quality JPEG's tables, which loses least: unchanged blocks quantise as they did before."""
        tables = getattr(self._image, "quantization", None)
        if (
            tables
            and self._original_bytes
            and self._image.mode != "CMYK"
            and np.mean(list(tables.values())) <= MAX_REUSED_JPEG_STEP
        ):
            return {"subsampling": self._subsampling, "qtables": tables, "quality": -1}
        return {"subsampling": self._subsampling}


def _convert_to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode in ("I", "F"):
        raise InvalidImageError(f"it has 32 bits per pixel (mode {image.mode}). Save it with 8 or 16.")
    if image.mode.startswith("I;16"):  # Pillow would clip these to 8 bits, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "P" and image.has_transparency_data:  # Pillow would warn
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _load_pixels(image: ImageFile.ImageFile, data: bytes) -> ImageFile.ImageFile:
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or not jpeg_completeness.is_complete(data):
            raise
        return Image.open(io.BytesIO(data + jpeg_completeness.END_MARKER), formats=["JPEG"])
    return image


@contextmanager
def _translate_errors(data: bytes = b"") -> Iterator[None]:
    """Converts Pillow's exceptions to errors whose messages are worded to follow a file name and a colon."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise TooManyPixelsError(f"it is larger than 8K ({MAX_PIXELS:,} pixels). Scale it down.") from error
    except UnidentifiedImageError as error:
        if data[4:12] in HEIF_BRANDS:
            raise InvalidImageError("it is a HEIC image, which undome cannot read. Save it as JPEG.") from error
        raise InvalidImageError(f"it is not a {FORMAT_NAMES} image.") from error
    except UndomeError, MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise many exception types on corrupt files
        raise InvalidImageError(f"the image is damaged ({error}).") from error


def _check_size(pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not pixel_count:
        raise InvalidImageError("it has no pixels.")


def _get_subsampling(image: Image.Image) -> int:
    return max(0, JpegImagePlugin.get_sampling(image))


def decode_image(data: bytes) -> DecodedImage:
    with _translate_errors(data):
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        _check_size(image.width * image.height)
        format = "JPEG" if image.format == "MPO" else str(image.format)  # MPO is a JPEG with extra images from a phone
        if format != "JPEG" and getattr(image, "is_animated", False):
            raise InvalidImageError("it holds several images. Save each in its own file, or as a video.")
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        subsampling = _get_subsampling(image)
        image = _load_pixels(image, data)
        ImageOps.exif_transpose(image, in_place=True)
        return DecodedImage(_convert_to_rgb(image), format, data if is_upright else None, image, subsampling, data)


def convert_pillow_image(image: Image.Image) -> DecodedImage:
    """Does not modify `image`."""
    with _translate_errors():
        _check_size(image.width * image.height)
        with _load_lock:
            upright = ImageOps.exif_transpose(image)
        return DecodedImage(_convert_to_rgb(upright), "PNG", None, upright, _get_subsampling(image))


def convert_array(array: np.ndarray) -> DecodedImage:
    if array.dtype != np.uint8:
        raise InvalidImageError(f"its type is {array.dtype}. Give uint8, from 0 to 255.")
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InvalidImageError(f"its shape is {array.shape}. Give rows, columns, and then 1, 3 or 4 channels or none.")
    with _translate_errors():
        _check_size(array.shape[0] * array.shape[1])
    return convert_pillow_image(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))


def read_image(path: Path) -> DecodedImage:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UndomeError(f"{path}: it is larger than {MAX_FILE_BYTES // 10**6} MB, which no image up to 8K needs.")
    try:
        return decode_image(path.read_bytes())
    except UndomeError as error:
        raise type(error)(f"{path}: {error}") from error
