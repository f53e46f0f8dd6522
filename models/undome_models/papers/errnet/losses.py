"""ERRNet's non-adversarial losses."""

from torch import Tensor
from torch.nn import functional

from undome_models.network.vgg import FIRST_RELUS, Vgg
from undome_models.training.perceptual import compute_feature_distance, normalise_image


def compute_pixel_loss(estimate: Tensor, truth: Tensor) -> Tensor:
    horizontal_loss, vertical_loss = (functional.l1_loss(estimate.diff(dim=dim), truth.diff(dim=dim)) for dim in (3, 2))
    return 0.2 * functional.mse_loss(estimate, truth) + 0.4 * (horizontal_loss + vertical_loss)


def compute_feature_loss(vgg: Vgg, estimate: Tensor, truth: Tensor) -> Tensor:
    return 0.1 * compute_feature_distance(vgg, normalise_image(estimate), normalise_image(truth), FIRST_RELUS)
