"""DADNet's recipe."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from undome_models.data.pool import Batch
from undome_models.papers.adversarial import compute_cross_entropy, compute_discriminator_loss
from undome_models.papers.dadnet import losses
from undome_models.papers.dadnet.network import Dadnet, build_discriminators
from undome_models.papers.stage import PublishedStage, concatenate_channels
from undome_models.training.stage import CRITIC, GENERATOR, Losses

ADVERSARIAL_START_FRACTION = 10 / 200
RATE_DECAY_FRACTION = 100 / 200
ADVERSARIAL_WEIGHT = 1e-4
REPLAY_BUFFER_SIZE = 50


class ReplayBuffer:
    """Once full, it swaps half of the fakes for older ones, so that a discriminator keeps training on those."""

    def __init__(self) -> None:
        self._fakes: list[Tensor] = []

    def __call__(self, fakes: Tensor) -> Tensor:
        sampled_fakes = []
        for fake in fakes:
            if len(self._fakes) < REPLAY_BUFFER_SIZE:
                self._fakes.append(fake)
            elif (index := int(torch.randint(2 * REPLAY_BUFFER_SIZE, ()))) < REPLAY_BUFFER_SIZE:
                fake, self._fakes[index] = self._fakes[index], fake
            sampled_fakes.append(fake)
        return torch.stack(sampled_fakes)


def _build_critic_inputs(image: Tensor, layers: Tensor) -> list[Tensor]:
    """Returns each discriminator's input."""
    return [concatenate_channels(image, layers[:, :3]), concatenate_channels(image, layers[:, 3:]), layers]


class DadnetStage(PublishedStage):
    name = "dadnet"
    model: Dadnet
    critic: nn.ModuleList
    batch_sizes = 2, 2
    betas = (0.5, 0.999)

    def set_up(self) -> None:
        self.critic = build_discriminators(self.model.config)
        self._replay_buffers = [ReplayBuffer() for _ in self.critic]

    def get_rate_factor(self) -> float:
        return 1 if self.progress < RATE_DECAY_FRACTION else 0.1

    def get_update_order(self, step: int) -> Sequence[str]:
        return (CRITIC, GENERATOR) if self.progress >= ADVERSARIAL_START_FRACTION else (GENERATOR,)

    def generate_fake(self, batch: Batch) -> Tensor:
        return self.model.layers(batch["reflected"])

    def compute_generator_losses(self, batch: Batch) -> Losses:
        layers = self.generate_fake(batch).float()
        truth = concatenate_channels(batch["clean"], batch["reflection"])
        terms = {"layers": losses.compute_layers_loss(layers, truth, self.settings.crossroad)}
        if self.progress >= ADVERSARIAL_START_FRACTION:
            critic_inputs = zip(self.critic, _build_critic_inputs(batch["reflected"], layers), strict=True)
            critic_losses = [compute_cross_entropy(critic(critic_input), 1) for critic, critic_input in critic_inputs]
            terms["adversarial"] = ADVERSARIAL_WEIGHT * torch.stack(critic_losses).sum()
        return terms

    def compute_critic_loss(self, batch: Batch, fake: Tensor) -> Tensor:
        truth = concatenate_channels(batch["clean"], batch["reflection"])
        half_batch_size = len(fake) // 2
        reals = _build_critic_inputs(batch["reflected"], truth)
        fakes = _build_critic_inputs(batch["reflected"], fake)
        fakes[-1] = torch.cat([losses.mix_layers(truth[:half_batch_size]), fake[half_batch_size:]])
        inputs = zip(self.critic, self._replay_buffers, reals, fakes, strict=True)
        critic_losses = [
            compute_discriminator_loss(critic(real), critic(replay_buffer(new_fakes)))
            for critic, replay_buffer, real, new_fakes in inputs
        ]
        return ADVERSARIAL_WEIGHT * torch.stack(critic_losses).sum()
