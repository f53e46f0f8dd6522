"""IBCLN's recipe."""

import torch
from torch import Tensor
from torch.nn import functional

from undome_models.data.feed import Kind
from undome_models.data.pool import Batch
from undome_models.papers.adversarial import compute_least_squares_loss
from undome_models.papers.ibcln import losses
from undome_models.papers.ibcln.network import Ibcln, build_discriminator
from undome_models.papers.stage import PublishedStage
from undome_models.training.stage import Losses


class IbclnStage(PublishedStage):
    name = "ibcln"
    model: Ibcln
    batch_sizes = 2, 2
    learning_rate = 2e-4
    betas = (0.5, 0.999)

    def set_up(self) -> None:
        self.critic = build_discriminator(self.model.config)
        self.vgg = self.settings.features().build_vgg()

    def compute_generator_losses(self, batch: Batch) -> Losses:
        image = batch["reflected"]
        truth = batch["clean"]
        steps = self.model.run_steps(image)
        terms = {
            "pixels": torch.stack([functional.mse_loss(step.scenes[0].float(), truth) for step in steps]).sum(),
            "features": losses.compute_multiscale_loss(self.vgg, steps[-1].scenes, truth),
            "adversarial": 0.01 * compute_least_squares_loss(self.critic(steps[-1].scenes[0]), 1),
        }
        if self.feed.kind is Kind.SYNTHETIC:
            reconstruction_losses = [
                losses.compute_reconstruction_loss(image, scene, step.reflection.float(), batch["attenuation"])
                for step in steps
                for scene in (step.scenes[0].float(), truth)
            ]
            terms["reconstruction"] = torch.stack(reconstruction_losses).sum()
        return terms

    def compute_critic_loss(self, batch: Batch, fake: Tensor) -> Tensor:
        return (
            compute_least_squares_loss(self.critic(batch["clean"]), 1)
            + compute_least_squares_loss(self.critic(fake), 0)
        ) / 2
