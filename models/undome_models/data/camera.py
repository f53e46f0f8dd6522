"""A batched camera simulation. Each image of a batch gets independent parameters.

All of it comes after the glare, as in a real camera. Glare that was added last would flatten the noise and the
compression under it, and a network would learn to detect that.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from undome.filter.tone import Curve
from undome.filter.yuv import JPEG_COLOUR

DCT_SIDE = 8
FROM_RGB, TO_RGB = (matrix.tolist() for matrix in (JPEG_COLOUR.from_rgb, JPEG_COLOUR.to_rgb))
SCALES = (1, 0.75, 1, 0.5)  # the images of a batch get these in turn: main streams and sub-streams
HIGH_QUALITY_FRACTION = (
    0.5  # of main streams: once downscaled for the network, they show hardly any noise or compression
)


def draw_uniform(reference: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """A random number for each image."""
    return torch.rand(len(reference), channels, 1, 1, device=reference.device) * (high - low) + low


def draw_log_uniform(reference: Tensor, low: float, high: float) -> Tensor:
    return draw_uniform(reference, math.log(low), math.log(high)).exp()


def draw_bernoulli(reference: Tensor, probability: float) -> Tensor:
    return draw_uniform(reference, 0, 1) < probability


def draw_exposure_gain(scene: Tensor, layer: Tensor) -> Tensor:
    """The gain with which the camera compensates for the glare, partly or fully."""
    scene_mean, glare_mean = (light[:, :, ::8, ::8].mean(dim=(1, 2, 3), keepdim=True) for light in (scene, layer))
    return ((scene_mean + 0.01) / (scene_mean + glare_mean + 0.01)) ** draw_uniform(scene, 0, 1)


def apply_tone_curve(scene: Tensor, layer: Tensor) -> Tensor:
    """The pixel values with the layer's light, stacked on those without."""
    shoulder = draw_uniform(scene, 0.06, 0.18) + draw_uniform(scene, 0, 0.18)
    curve = Curve(draw_log_uniform(scene, 0.008, 0.045), shoulder)  # type: ignore[arg-type]
    return curve.encode(torch.stack([scene + layer, scene]).clip(max=1))


def compress_planes(planes: Tensor, quantisation_scale: Tensor) -> Tensor:
    """Planes of bytes after JPEG's block transform and rounding. A scale of 1 is about quality 95."""
    orders = torch.arange(DCT_SIDE, device=planes.device)
    basis = torch.cos(orders[:, None] * (orders + 0.5) * (math.pi / DCT_SIDE))
    basis = basis / basis.norm(dim=1, keepdim=True)
    transform = torch.kron(basis, basis)
    steps = quantisation_scale[..., None] * (1 + 0.6 * (orders[:, None] + orders)).flatten()
    blocks = functional.pixel_unshuffle(planes[:, :, None] - 128, DCT_SIDE).movedim(2, -1)
    blocks = ((blocks @ transform.T / steps).round() * steps) @ transform
    return functional.pixel_shuffle(blocks.movedim(-1, 2), DCT_SIDE)[:, :, 0].round().clip(-128, 127) + 128


def convert_colours(matrix: list[list[float]] | Tensor, planes: Tensor) -> Tensor:
    """From RGB to YUV or back, by a 3x4 matrix of `undome.filter.yuv.Colour`."""
    first, second, third = planes.unbind(1)
    return torch.stack([first * a + second * b + third * c + offset for a, b, c, offset in matrix], dim=1)


def _resize_planes(planes: Tensor, rows: int, columns: int) -> Tensor:
    if planes.shape[2:] == (rows, columns):
        return planes
    return functional.interpolate(planes, (rows, columns), mode="bilinear")


def _simulate_stream(versions: Tensor, scale: float) -> Tensor:
    reference = versions[0]
    size = versions.shape[3:]
    is_high_quality = draw_bernoulli(reference, HIGH_QUALITY_FRACTION if scale == 1 else 0)
    noise = torch.where(is_high_quality, draw_uniform(reference, 0, 1), draw_log_uniform(reference, 0.7, 6))
    sharpening = (draw_uniform(reference, -0.4, 1.5) * torch.where(is_high_quality, 0.25, 1)).repeat(
        len(versions), 1, 1, 1
    )
    quantisation_scale = torch.where(is_high_quality, 0.4, draw_log_uniform(reference, 1, 10)).repeat(
        len(versions), 1, 1, 1
    )

    planes = convert_colours(FROM_RGB, versions.flatten(0, 1) * 255)
    rows, columns = (math.ceil(side * scale / (2 * DCT_SIDE)) * 2 * DCT_SIDE for side in size)
    luma = _resize_planes(planes[:, :1], rows, columns)
    chroma = _resize_planes(planes[:, 1:], rows // 2, columns // 2)
    luma = luma + (torch.randn_like(luma[: len(reference)]) * noise).repeat(len(versions), 1, 1, 1)
    neighbourhood = functional.pad(luma, (1, 1, 1, 1), mode="replicate")
    neighbourhood = neighbourhood[:, :, :-2] + neighbourhood[:, :, 1:-1] + neighbourhood[:, :, 2:]
    luma = (
        luma + (luma - (neighbourhood[..., :-2] + neighbourhood[..., 1:-1] + neighbourhood[..., 2:]) / 9) * sharpening
    )
    luma = compress_planes(luma.clip(0, 255), quantisation_scale)
    chroma = compress_planes(chroma, quantisation_scale * 1.5)
    planes = torch.cat([_resize_planes(luma, *size), _resize_planes(chroma, *size)], dim=1)
    return (convert_colours(TO_RGB, planes).round().clip(0, 255) / 255).view(versions.shape)


def simulate_streams(versions: Tensor) -> Tensor:
    """Scaling, noise, sharpening and compression. `versions` stacks batches that get the same cameras and noise."""
    encoded = torch.empty_like(versions)
    for offset, scale in enumerate(SCALES[: versions.shape[1]]):
        encoded[:, offset :: len(SCALES)] = _simulate_stream(versions[:, offset :: len(SCALES)], scale)
    return encoded
