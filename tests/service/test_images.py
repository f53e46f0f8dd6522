"""Every common image format decodes to the same upright RGB as the plain one."""

import io
import re
import struct

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from rig.clips import SCENE
from undome.errors import UndomeError
from undome.media import images
from undome.media.image_preview import BACKGROUND_COLOUR, render_preview

RGB = SCENE.render_reflected(0)
PLAIN_IMAGE = Image.fromarray(RGB)
GREY = np.asarray(PLAIN_IMAGE.convert("L").convert("RGB"))


def encode_with_pillow(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def encode_rotated_jpeg():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Make] = "Dome"
    return encode_with_pillow(PLAIN_IMAGE.rotate(90, expand=True), "JPEG", exif=exif, quality=98, subsampling=0)


VARIANTS = {
    "rotated": (encode_rotated_jpeg(), RGB),
    "alpha": (encode_with_pillow(PLAIN_IMAGE.convert("RGBA"), "PNG"), RGB),
    "16 bits": (cv2.imencode(".png", RGB[..., ::-1].astype(np.uint16) * 257)[1].tobytes(), RGB),
    "16-bit grey": (encode_with_pillow(Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), "PNG"), GREY),
    "CMYK": (encode_with_pillow(PLAIN_IMAGE.convert("CMYK"), "JPEG", quality=98), RGB),
    "grey": (encode_with_pillow(PLAIN_IMAGE.convert("L"), "JPEG", quality=98), GREY),
    "palette": (encode_with_pillow(PLAIN_IMAGE.quantize(), "PNG"), np.asarray(PLAIN_IMAGE.quantize().convert("RGB"))),
    "WebP": (encode_with_pillow(PLAIN_IMAGE, "WEBP", lossless=True), RGB),
    "AVIF": (encode_with_pillow(PLAIN_IMAGE, "AVIF", quality=100, subsampling="4:4:4", speed=10), RGB),
    "no end marker": (encode_with_pillow(PLAIN_IMAGE, "JPEG", quality=98, subsampling=0)[:-2], RGB),
    "BMP": (encode_with_pillow(PLAIN_IMAGE, "BMP"), RGB),
    "TIFF": (encode_with_pillow(PLAIN_IMAGE, "TIFF"), RGB),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_decodes_and_encodes(variant):
    data, expected = VARIANTS[variant]
    decoded = images.decode_image(data)
    assert cv2.PSNR(decoded.rgb, expected) > 42
    round_tripped = images.decode_image(decoded.encode(decoded.rgb // 2))
    assert round_tripped.format == decoded.format
    assert cv2.PSNR(round_tripped.rgb, expected // 2) > 40


def test_unchanged_image_encodes_to_the_original_bytes():
    data = encode_with_pillow(PLAIN_IMAGE, "JPEG", quality=60)
    decoded = images.decode_image(data)
    assert decoded.encode(decoded.rgb, mark="a mark") == data


def test_alpha_and_exif_are_preserved():
    transparent = PLAIN_IMAGE.copy()
    transparent.putalpha(77)
    decoded = images.decode_image(encode_with_pillow(transparent, "PNG"))
    assert Image.open(io.BytesIO(decoded.encode(decoded.rgb // 2))).getchannel("A").getextrema() == (77, 77)
    decoded = images.decode_image(encode_rotated_jpeg())
    assert dict(Image.open(io.BytesIO(decoded.encode(decoded.rgb))).getexif()) == {ExifTags.Base.Make: "Dome"}


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"text",
        encode_with_pillow(PLAIN_IMAGE, "JPEG")[:3000],
        encode_with_pillow(PLAIN_IMAGE, "PNG")[:3000],
        encode_with_pillow(PLAIN_IMAGE, "TIFF", save_all=True, append_images=[PLAIN_IMAGE]),
    ],
    ids=["empty", "text", "truncated JPEG", "truncated PNG", "two pages"],
)
def test_invalid_truncated_or_multi_page_data_is_rejected(data):
    with pytest.raises(images.InvalidImageError):
        images.decode_image(data)


@pytest.mark.parametrize("side", [6000, 20000])
def test_oversized_image_is_rejected_from_its_header(side):
    with pytest.raises(images.TooManyPixelsError):
        images.decode_image(encode_with_pillow(Image.new("1", (side, side)), "PNG")[:200])


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(("quality", "are_tables_reused"), [(90, True), (99, True), (70, False)])
def test_high_quality_jpeg_reuses_its_quantisation_tables(mode, quality, are_tables_reused):
    file = io.BytesIO()
    Image.fromarray(SCENE.render_reflected(0)).convert(mode).save(file, "JPEG", quality=quality)
    decoded = images.decode_image(file.getvalue())
    before = Image.open(file)
    after = Image.open(io.BytesIO(decoded.encode(decoded.rgb.copy())))
    assert (after.quantization == before.quantization) == are_tables_reused
    assert np.mean(after.quantization[0]) <= np.mean(before.quantization[0])


SMALL_IMAGE = PLAIN_IMAGE.resize((96, 64))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_jpeg_without_end_marker_is_accepted_unless_truncated(options):
    data = encode_with_pillow(SMALL_IMAGE, "JPEG", quality=90, **options)
    complete = images.decode_image(data)
    unterminated = images.decode_image(data[:-2])
    assert (unterminated.rgb == complete.rgb).all()
    assert unterminated.encode(unterminated.rgb) == data[:-2]
    markers = [match.start() for match in re.finditer(rb"\xff[\xc4\xda\xd0-\xd7]", data)]
    for length in (*markers, *range(400, len(data) - 20, 97)):
        with pytest.raises(images.InvalidImageError):
            images.decode_image(data[:length])


@pytest.mark.parametrize("format", images.FORMATS)
def test_out_of_range_dpi_is_omitted(format):
    exif = Image.Exif()
    exif[ExifTags.Base.XResolution] = 4_000_000_000
    exif[ExifTags.Base.ResolutionUnit] = 2
    decoded = images.decode_image(encode_with_pillow(SMALL_IMAGE, "JPEG", exif=exif))
    assert images.decode_image(decoded.encode(decoded.rgb // 2, format)).rgb.shape == (64, 96, 3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
def test_mark_is_appended_to_jpeg_comments(format):
    data = encode_with_pillow(SMALL_IMAGE, "JPEG", comment="Gate 4")
    decoded = images.decode_image(data[:2] + b"\xff\xfe" + struct.pack(">H", 7) + b"North" + data[2:])
    for mark in ("processed once", "processed twice"):
        decoded = images.decode_image(data := decoded.encode(decoded.rgb // 2, format, mark))
    assert data.count(b"North\nGate 4\nprocessed once\nprocessed twice") == data.count(b"once") == 1


@pytest.mark.parametrize(
    ("format", "expected_comment"), [("JPEG", b"T\xfcr"), ("PNG", rb"T\xfcr"), ("WEBP", rb"T\xfcr")]
)
def test_non_utf8_comment_is_preserved(format, expected_comment):
    decoded = images.decode_image(encode_with_pillow(SMALL_IMAGE, "JPEG", comment=b"T\xfcr"))
    assert expected_comment + b"\nprocessed" in decoded.encode(decoded.rgb // 2, format, "processed")


def test_read_and_write_errors_give_their_reason(tmp_path):
    (heic_path := tmp_path / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with (oversized_path := tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(images.MAX_FILE_BYTES + 1)
    for path, reason in ((heic_path, "HEIC"), (oversized_path, "larger than 300 MB")):
        assert images.is_image_file(path)
        with pytest.raises(UndomeError, match=reason):
            images.read_image(path)
    wide = images.decode_image(encode_with_pillow(Image.new("RGB", (20_000, 2)), "PNG"))
    with pytest.raises(UndomeError, match="16,383 pixels"):
        wide.encode(wide.rgb, "WEBP")


def render_preview_halves(decoded, cleaned):
    return np.vsplit(np.asarray(Image.open(io.BytesIO(render_preview(decoded, cleaned)))), 2)


@pytest.mark.parametrize("variant", ["rotated", "16-bit grey", "CMYK", "palette", "TIFF"])
def test_preview_is_upright_and_differs_only_in_changed_pixels(variant):
    decoded = images.decode_image(VARIANTS[variant][0])
    cleaned = decoded.rgb.copy()
    cleaned[:9] //= 2
    before, after = render_preview_halves(decoded, cleaned)
    assert (before == decoded.rgb).all()
    assert (after == cleaned).all()


@pytest.mark.parametrize(
    ("size", "expected_shape"), [((1500, 2176), (1088, 750)), ((20_000, 1), (1, 4096)), ((1, 1), (1, 1))]
)
def test_preview_is_downscaled_and_hides_transparent_pixels(size, expected_shape):
    transparent = PLAIN_IMAGE.resize(size)
    transparent.putalpha(0)
    decoded = images.decode_image(encode_with_pillow(transparent, "TIFF"))
    before, after = render_preview_halves(decoded, decoded.rgb // 2)
    assert before.shape[:2] == expected_shape
    assert (before == BACKGROUND_COLOUR).all()
    assert (after == before).all()
