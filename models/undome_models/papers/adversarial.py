"""The adversarial losses of generators and discriminators."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def compute_cross_entropy(logits: Tensor, label: float) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits.float(), torch.full_like(logits.float(), label))


def compute_discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    return (compute_cross_entropy(real, 1) + compute_cross_entropy(fake, 0)) / 2


def compute_relativistic_loss(favoured_logits: Tensor, other_logits: Tensor) -> Tensor:
    """Jolicoeur-Martineau (2018). A discriminator favours the real images' logits, and a generator the fakes'."""
    return compute_discriminator_loss(favoured_logits - other_logits.mean(), other_logits - favoured_logits.mean())


def compute_least_squares_loss(scores: Tensor, label: float) -> Tensor:
    return (scores.float() - label).square().mean()


def compute_gradient_penalty(critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor) -> Tensor:
    """Gulrajani et al. (2017). An image's score is the mean of its patches' scores."""
    interpolated = torch.lerp(real, fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (gradients,) = torch.autograd.grad(
        critic(interpolated).float().mean(dim=(1, 2, 3)).sum(), interpolated, create_graph=True
    )
    return (gradients.flatten(1).norm(dim=1) - 1).square().mean()
