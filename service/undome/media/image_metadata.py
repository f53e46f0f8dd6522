"""Copies an image file's metadata to the cleaned image, and adds the processing mark."""

import html
import logging
import re
from typing import Any

from PIL import Image, PngImagePlugin, TiffImagePlugin

log = logging.getLogger(__name__)

MAX_DPI = 65_535  # JPEG's maximum. A larger value is invalid, and overflows in other formats
MAX_JPEG_SEGMENT_BYTES = 65_500
EMPTY_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b"</rdf:RDF></x:xmpmeta>"
)
XMP_END = b"</rdf:RDF>"
XMP_COMMENT_TEMPLATE = b'<rdf:Description rdf:about="" xmlns:undome="urn:undome:" undome:Comment="%b"/>'
XMP_COMMENT_PATTERN = re.compile(re.escape(XMP_COMMENT_TEMPLATE).replace(b"%b", b"([^>]*)"))


def _encode_text(text: str | bytes | None) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(text or b"")


def _decode_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _read_comments(original: Image.Image) -> list[bytes]:
    if isinstance(original, TiffImagePlugin.TiffImageFile):
        return [str(original.tag_v2.get(TiffImagePlugin.IMAGEDESCRIPTION, "")).encode("latin-1", "replace")]
    segments = [body for name, body in getattr(original, "applist", ()) if name == "COM"]
    return segments or [_encode_text(original.info.get("Comment"))]


def _append_xmp_comment(xmp: bytes, comment: str) -> bytes:
    existing_comments = [html.unescape(_decode_text(match)) for match in XMP_COMMENT_PATTERN.findall(xmp)]
    printable = re.sub(r"[\x00-\x08\x0b-\x1f]", "", "\n".join([*existing_comments, comment]))  # XML forbids these
    start, end, rest = (XMP_COMMENT_PATTERN.sub(b"", xmp) if XMP_END in xmp else EMPTY_XMP).rpartition(XMP_END)
    return start + XMP_COMMENT_TEMPLATE % html.escape(printable).encode() + end + rest


def _build_png_text(original: Image.Image, comment: bytes, xmp: bytes) -> PngImagePlugin.PngInfo:
    chunks = PngImagePlugin.PngInfo()
    updated_text = {
        "Comment": _decode_text(comment).replace("\0", ""),
        "XML:com.adobe.xmp": PngImagePlugin.iTXt(_decode_text(xmp), "", ""),
    }
    for name, text in (getattr(original, "text", {}) | updated_text).items():
        if text:
            chunks.add_text(name, text)
    return chunks


def build_metadata_options(original: Image.Image, format: str, mark: str | None) -> dict[str, Any]:
    """Returns options for `Image.save`. `mark` is appended to the original's comment. BMP can store neither."""
    info = original.info
    original_comment = b"\n".join(filter(None, _read_comments(original)))
    if mark:  # C programs would not display a mark that follows a NUL
        original_comment = original_comment.rstrip(b"\0")[: MAX_JPEG_SEGMENT_BYTES - len(mark) - 1]
    comment = b"\n".join(filter(None, (original_comment, _encode_text(mark))))
    xmp = _encode_text(info.get("xmp"))
    options = {
        "exif": None if format == "TIFF" else info.get("exif"),  # a TIFF's EXIF describes the file's layout
        "icc_profile": None
        if original.mode == "CMYK"
        else info.get("icc_profile"),  # a CMYK profile is invalid for RGB
        "dpi": info.get("dpi") if all(1 <= float(dpi) <= MAX_DPI for dpi in info.get("dpi", ())) else None,
        "xmp": xmp,
    }
    if format == "JPEG":
        options["comment"] = comment
        for name in ("exif", "xmp"):
            if (size := len(options[name] or b"")) > MAX_JPEG_SEGMENT_BYTES:
                log.warning(
                    "an image's %s is omitted: its %d bytes exceed JPEG's limit of %d",
                    name.upper(),
                    size,
                    MAX_JPEG_SEGMENT_BYTES,
                )
                options[name] = None
    elif format == "PNG":
        options["pnginfo"] = _build_png_text(original, comment, xmp)
    elif format == "TIFF":
        options["description"] = comment
    elif comment:
        options["xmp"] = _append_xmp_comment(xmp, _decode_text(comment))
    return {name: value for name, value in options.items() if value}
