"""The compact network's losses, which measure a layer's visible error."""

import torch
from torch import Tensor
from torch.nn import functional

from undome.filter.tone import CURVE, compute_headroom, subtract_light
from undome_models.network.blocks import LAYER_SCALE
from undome_models.network.overview import Overview

# Pushing a pixel further than this below the clean image shows as a dark speck, which is worse than a remainder.
TOLERATED_OVERSHOOT = 8 / 255
OVERSHOOT_WEIGHT = 4
# In video other objects pass behind the same layer, so it must also be right over a grey that is not in the image.
GREY_LIGHT = 0.08
OVER_GREY_WEIGHT = 0.12
# Errors below this, about 44 dB, matter less.
ERROR_FLOOR = 0.006
DARKEST_WEIGHT = 0.2


def _average_per_image(values: Tensor) -> Tensor:
    return values.mean(dim=(1, 2, 3))


def subtract_layer(light: Tensor, layer: Tensor) -> Tensor:
    """The pixel values that the filter leaves."""
    return CURVE.encode(subtract_light(light, layer * compute_headroom(light.amax(dim=1, keepdim=True))))


def compute_squared_error(layer: Tensor, light: Tensor, clean: Tensor) -> Tensor:
    """Each image's error in pixel values, once the layer is subtracted from `light`."""
    error = subtract_layer(light, layer) - clean
    return _average_per_image(error**2 + OVERSHOOT_WEIGHT * (-error - TOLERATED_OVERSHOOT).relu() ** 2)


def compute_error_over_grey(layer: Tensor, true_layer: Tensor) -> Tensor:
    return _average_per_image((CURVE.encode(layer + GREY_LIGHT) - CURVE.encode(true_layer + GREY_LIGHT)) ** 2)


def balance_errors(squared_errors: Tensor) -> Tensor:
    """Between each image's RMS and its decibels, so that faint reflections count too."""
    return (squared_errors + ERROR_FLOOR**2).sqrt().sqrt() * 8


def compute_summary_error(layer: Tensor, summary: Tensor, clean: Tensor, true_layer: Tensor) -> Tensor:
    """`summary` and `clean` hold each cell's mean light, then its minimum."""
    mean_error = compute_squared_error(layer, summary[:, :3], CURVE.encode(clean[:, :3]))
    minimum_error = compute_squared_error(layer, summary[:, 3:], CURVE.encode(clean[:, 3:]))
    return torch.lerp(mean_error, minimum_error, DARKEST_WEIGHT) + OVER_GREY_WEIGHT * compute_error_over_grey(
        layer, true_layer
    )


def compute_coverage_loss(logits: Tensor, true_layer: Tensor) -> Tensor:
    """Cross-entropy that is minimal at the true layer.

    The error in pixel values has almost no gradient where the network has missed a ring, and this has its steepest.
    """
    return functional.binary_cross_entropy_with_logits(logits.float(), -torch.expm1(-true_layer / LAYER_SCALE))


def compute_geometry_loss(overview: Overview, geometry: Tensor, has_rings: Tensor, true_layer: Tensor) -> Tensor:
    """The error of the consensus centre and ellipticity, and of the votes cast from on the ring."""
    consensus_error = (((overview.geometry - geometry) ** 2).sum(dim=1) + 0.004**2) ** 0.3
    ring_weights = functional.avg_pool2d(true_layer.mean(dim=1), true_layer.shape[-1] // overview.votes.shape[-1])
    votes = (((overview.votes - geometry[:, :, None, None]) ** 2).sum(dim=1) + 0.004**2).sqrt()
    vote_error = (votes * ring_weights).sum(dim=(1, 2)) / (ring_weights.sum(dim=(1, 2)) + 1e-6)
    return ((consensus_error * 0.6 + vote_error) * has_rings).mean()
