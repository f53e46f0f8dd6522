"""Checks each loss against a manually calculated value."""

import math

import pytest
import torch
from pytest import approx

from undome_models.network.blocks import LAYER_SCALE
from undome_models.network.overview import Overview
from undome_models.papers import adversarial
from undome_models.papers.dadnet import losses as dadnet
from undome_models.papers.dadnet.recipe import ReplayBuffer
from undome_models.papers.errnet import losses as errnet
from undome_models.papers.ibcln import losses as ibcln
from undome_models.papers.multitask import recipe as multitask
from undome_models.papers.multitask.network import invert_screen_blend
from undome_models.papers.ragnet import losses as ragnet
from undome_models.training import losses as compact_losses
from undome_models.training.perceptual import compute_unaligned_loss

LEVEL_WEIGHTS = 1 / 2.6 + 1 / 4.8 + 1 / 3.7 + 1 / 5.6 + 10 / 1.5
NORMALISATION_GAIN = (1 / 0.229 + 1 / 0.224 + 1 / 0.225) / 3


def make_constant_image(value, channels=3, side=8):
    return torch.full((1, channels, side, side), float(value))


class IdentityFeatures:
    """A feature extractor that returns the image itself for every requested layer."""

    def __call__(self, image, taps):
        self.taps = tuple(taps)
        return [image] * len(taps)


def test_errnet_pixel_loss():
    estimate = torch.tensor([[0.0, 1.0], [0.5, 0.5]])[None, None]
    # MSE 1.5 / 4; horizontal gradients 1 and 0; vertical gradients 0.5 and 0.5.
    assert errnet.compute_pixel_loss(estimate, torch.zeros_like(estimate)) == approx(0.2 * 0.375 + 0.4 * (0.5 + 0.5))


def test_errnet_feature_and_unaligned_losses():
    vgg = IdentityFeatures()
    assert errnet.compute_feature_loss(vgg, make_constant_image(0.7), make_constant_image(0.5)) == approx(
        0.1 * LEVEL_WEIGHTS * 0.2 * NORMALISATION_GAIN, rel=1e-5
    )
    assert vgg.taps == ("relu1_1", "relu2_1", "relu3_1", "relu4_1", "relu5_1")
    assert compute_unaligned_loss(vgg, make_constant_image(0.7), make_constant_image(0.5)) == approx(
        0.1 * 0.2 * NORMALISATION_GAIN, rel=1e-5
    )
    assert vgg.taps == ("conv5_2",)


def test_relativistic_loss():
    real = torch.tensor([1.0, 3.0])
    fake = torch.tensor([0.0, 0.0])
    # The real logits are 1 and 3 above the fakes' mean, and the fake logits are 2 below the reals' mean.
    softplus = [math.log1p(math.exp(margin)) for margin in (-1, -3, -2, 1, 3, 2)]
    assert adversarial.compute_relativistic_loss(real, fake) == approx(
        ((softplus[0] + softplus[1]) / 2 + softplus[2]) / 2
    )
    assert adversarial.compute_relativistic_loss(fake, real) == approx(
        ((softplus[3] + softplus[4]) / 2 + softplus[5]) / 2
    )


def test_cross_entropy_and_least_squares_losses():
    assert adversarial.compute_discriminator_loss(make_constant_image(math.log(3)), make_constant_image(0)) == approx(
        (math.log(4 / 3) + math.log(2)) / 2
    )
    assert adversarial.compute_least_squares_loss(torch.tensor([0.0, 0.5]), 1) == approx(0.625)


def test_gradient_penalty():
    def score_images(images):
        return 3 * images.sum(dim=(1, 2, 3), keepdim=True)

    # The gradient is 3 on each of 4 pixels, so its norm is 6.
    assert adversarial.compute_gradient_penalty(
        score_images, make_constant_image(0, 1, 2), make_constant_image(1, 1, 2)
    ).item() == approx(25)


def test_ibcln_losses():
    expected = 10 * (0.8 * 0.5**2.2 + 0.2**2.2 - 0.6**2.2) ** 2
    assert ibcln.compute_reconstruction_loss(
        make_constant_image(0.6), make_constant_image(0.5), make_constant_image(0.2), torch.tensor([0.84])
    ) == approx(expected, rel=1e-4)
    scenes = make_constant_image(0.1), make_constant_image(0.2, side=4), make_constant_image(0.3, side=2)
    assert ibcln.compute_multiscale_loss(IdentityFeatures(), scenes, make_constant_image(0)) == approx(
        (0.1 + 0.16 + 0.18) * (1 / 2.6 + 1 / 4.8)
    )


def test_ragnet_feature_loss():
    assert ragnet.compute_feature_loss(
        vgg := IdentityFeatures(), make_constant_image(0.7), make_constant_image(0.5)
    ) == approx(0.2 * LEVEL_WEIGHTS * 0.2)
    assert vgg.taps == ("conv1_2", "conv2_2", "conv3_2", "conv4_2", "conv5_2")


def test_ragnet_exclusion_loss():
    ramp = (torch.arange(16.0) * 0.05).expand(1, 3, 16, 16)
    # Only horizontal gradients exist. They double at each scale, and the reflection's are normalised to the scene's.
    expected = sum(math.sqrt(math.tanh(step / 2) * math.tanh(step)) for step in (0.05, 0.1, 0.2)) / 6
    assert ragnet.compute_exclusion_loss(ramp, ramp / 4) == approx(expected, rel=1e-4)
    assert ragnet.compute_exclusion_loss(ramp, ramp.mT) < 1e-5


def test_ragnet_mask_loss():
    reflection = torch.cat(
        [make_constant_image(0.5)[..., :2], make_constant_image(0.1)[..., :2], make_constant_image(0)[..., :4]], dim=3
    )
    mask = torch.cat([make_constant_image(0.8, 2, 4), make_constant_image(0.4, 2, 4)], dim=1)
    # A quarter is strong, where the mask's first half should be 0. Half is weak, where the whole mask should be 1.
    assert ragnet.compute_mask_loss([mask], reflection) == approx(0.25 * 0.8 + 0.5 * 0.4)


@pytest.mark.parametrize(("crossroad", "expected"), [(False, 0.7 + 0.6), (True, 0.1 + 0.2)])
def test_dadnet_loss(crossroad, expected):
    truth, estimate = (
        torch.cat([make_constant_image(scene_value), make_constant_image(reflection_value)], dim=1)
        for scene_value, reflection_value in ((0.9, 0.1), (0.2, 0.7))
    )
    assert dadnet.compute_layers_loss(estimate, truth, crossroad) == approx(expected)


def test_dadnet_mixed_layers_and_replay_buffer():
    mixed = dadnet.mix_layers(torch.cat([make_constant_image(1), make_constant_image(0)], dim=1))
    assert 0.4 <= mixed[0, 0, 0, 0] <= 0.6
    assert torch.allclose(mixed[:, :3] + mixed[:, 3:], make_constant_image(1))
    replay_buffer = ReplayBuffer()
    fakes = torch.arange(250.0)
    assert torch.equal(replay_buffer(fakes[:50]), fakes[:50])
    assert 0.35 < (replay_buffer(fakes[50:]) < fakes[50:]).float().mean() < 0.65


def test_multitask_losses():
    assert multitask.compute_weighted_loss(
        make_constant_image(0.3), make_constant_image(0.6), make_constant_image(0.2), make_constant_image(0.25)
    ) == approx(100 * (0.75 * 0.1 + 0.25 * 0.4))
    assert torch.allclose(
        invert_screen_blend(make_constant_image(0.5 + 0.5 * 0.2), make_constant_image(0.2)), make_constant_image(0.5)
    )


def test_compact_network_losses():
    # With a zero layer, the error is the input's: 0.1 too bright, or too dark, which has a penalty beyond 8 levels.
    light = compact_losses.CURVE.decode(make_constant_image(0.5))
    assert compact_losses.compute_squared_error(make_constant_image(0), light, make_constant_image(0.4)) == approx(
        0.01, rel=1e-3
    )
    assert compact_losses.compute_squared_error(make_constant_image(0), light, make_constant_image(0.6)) == approx(
        0.01 + 4 * (0.1 - 8 / 255) ** 2, rel=1e-3
    )
    assert compact_losses.compute_error_over_grey(make_constant_image(0), light - 0.08) == approx(
        (0.5 - compact_losses.CURVE.encode(0.08)) ** 2, rel=1e-4
    )
    assert compact_losses.balance_errors(torch.tensor(0.0625 - 0.006**2)) == approx(4)
    assert compact_losses.compute_coverage_loss(
        make_constant_image(math.log(3)), make_constant_image(LAYER_SCALE * math.log(4))
    ) == approx(0.75 * math.log(4 / 3) + 0.25 * math.log(4))
    offset = torch.tensor([[0.003, 0, 0, 0]])
    overview = Overview(*[None] * 5, geometry=offset, votes=offset[..., None, None].expand(1, 4, 2, 2))
    assert compact_losses.compute_geometry_loss(
        overview, torch.zeros(1, 4), torch.ones(1), make_constant_image(1)
    ) == approx(0.6 * 0.005**0.6 + 0.005)
