"""The multi-task GAN's recipe: one generator is pretrained with L1, then both train from it against a critic."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from undome_models.data.pool import Batch
from undome_models.papers.adversarial import compute_gradient_penalty
from undome_models.papers.multitask.network import MultitaskGan, build_critic, invert_screen_blend
from undome_models.papers.stage import PublishedStage, concatenate_channels
from undome_models.training.stage import CRITIC, GENERATOR, Losses

CRITIC_UPDATES_PER_STEP = 5
PENALTY_WEIGHT = 10


def compute_weighted_loss(low: Tensor, high: Tensor, reflection: Tensor, scene: Tensor) -> Tensor:
    """Weights `low` by the scene's dark regions, and `high` by its bright regions."""
    return 100 * ((1 - scene) * (low - reflection).abs() + scene * (high - reflection).abs()).mean()


class MultitaskStage(PublishedStage):
    model: MultitaskGan
    batch_sizes = 10, 10
    betas = (0.0, 0.9)

    def draw_batch(self) -> Batch:
        """This network models every pair as a screen blend, whichever blend produced it."""
        batch = super().draw_batch()
        return batch | {"reflection": invert_screen_blend(batch["reflected"], batch["clean"]).clip(0, 1)}


class PretrainingStage(MultitaskStage):
    name = "pretraining"
    length = 50
    only_from_scratch = True

    def build_optimisers(self) -> dict[str, list[Optimizer]]:
        return {GENERATOR: self.create_optimisers(self.model.low)}

    def get_update_order(self, step: int) -> Sequence[str]:
        return (GENERATOR,)

    def compute_generator_losses(self, batch: Batch) -> Losses:
        return {"reflection": functional.l1_loss(self.model.low(batch["reflected"]), batch["reflection"])}


class AdversarialStage(MultitaskStage):
    name = "multitask-gan"
    length = 100

    def set_up(self) -> None:
        self.critic = build_critic(self.model.config)
        if not self.settings.is_fine_tuning:
            self.model.high.load_state_dict(self.model.low.state_dict())

    def get_update_order(self, step: int) -> Sequence[str]:
        return *[CRITIC] * CRITIC_UPDATES_PER_STEP, GENERATOR

    def generate_fake(self, batch: Batch) -> Tensor:
        return self.model.estimate_reflections(batch["reflected"]).fused

    def compute_generator_losses(self, batch: Batch) -> Losses:
        low, high, fused = self.model.estimate_reflections(batch["reflected"])
        return {
            "weighted": compute_weighted_loss(low, high, batch["reflection"], batch["clean"]),
            "adversarial": -self.critic(concatenate_channels(batch["reflected"], fused)).float().mean(),
        }

    def compute_critic_loss(self, batch: Batch, fake: Tensor) -> Tensor:
        def score_reflection(reflection: Tensor) -> Tensor:
            return self.critic(concatenate_channels(batch["reflected"], reflection)).float()

        real = batch["reflection"]
        return (
            score_reflection(fake).mean()
            - score_reflection(real).mean()
            + PENALTY_WEIGHT * compute_gradient_penalty(score_reflection, real, fake)
        )
