"""The base of the published recipes: a generator and its discriminators, each with an Adam optimiser."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from undome.filter.sample import TILE
from undome.filter.tone import CURVE
from undome_models.data.pool import Batch
from undome_models.training.stage import CRITIC, GENERATOR, Losses, Stage

IMAGE_KEYS = ("reflected", "clean", "layer")


class PublishedStage(Stage):
    size = (TILE, TILE)
    learning_rate = 1e-4
    betas = (0.9, 0.999)
    crop = TILE
    critic: nn.Module

    def build_optimisers(self) -> dict[str, list[Optimizer]]:
        return {GENERATOR: self.create_optimisers(self.model), CRITIC: self.create_optimisers(self.critic)}

    def create_optimisers(self, network: nn.Module) -> list[Optimizer]:
        trainable_parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        return [Adam(trainable_parameters, betas=self.betas, fused=True)]

    def get_update_order(self, step: int) -> Sequence[str]:
        return CRITIC, GENERATOR

    def draw_batch(self) -> Batch:
        batch = self.feed.draw_batch()
        top, left = torch.randint(TILE - self.crop + 1, (2,)).tolist()
        batch |= {name: batch[name][:, :, top : top + self.crop, left : left + self.crop] for name in IMAGE_KEYS}
        return batch | {"reflection": CURVE.encode(batch["layer"]).clip(0, 1)}

    def forward(self, role: str, batch: Batch) -> Losses:
        if role == GENERATOR:
            return self.compute_generator_losses(batch)
        with torch.no_grad():
            fake = self.generate_fake(batch).float()
        return {CRITIC: self.compute_critic_loss(batch, fake)}

    def generate_fake(self, batch: Batch) -> Tensor:
        """Returns the generator output that the discriminators receive."""
        return self.model(batch["reflected"])

    def compute_generator_losses(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def compute_critic_loss(self, batch: Batch, fake: Tensor) -> Tensor:
        raise NotImplementedError

    def render_previews(self, batch: Batch) -> Sequence[Tensor]:
        return batch["reflected"], self.model(batch["reflected"]), batch["clean"]


def concatenate_channels(*images: Tensor) -> Tensor:
    return torch.cat(images, dim=1)
