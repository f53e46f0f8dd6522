"""ERRNet's recipe. Unaligned pairs add its last 20 epochs, which are the only ones when fine-tuning on them."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from undome_models.data.feed import Kind
from undome_models.data.pool import Batch
from undome_models.papers.adversarial import compute_relativistic_loss
from undome_models.papers.errnet import losses
from undome_models.papers.errnet.network import build_discriminator
from undome_models.papers.stage import PublishedStage
from undome_models.training.perceptual import compute_unaligned_loss
from undome_models.training.stage import CRITIC, GENERATOR, Losses

RATE_FACTORS = {0: 1, 30: 0.5, 40: 0.1, 45: 0.5, 50: 0.1, 60: 1, 65: 0.5, 70: 0.1}  # by first epoch
MIXTURES = {
    0: {Kind.SYNTHETIC: 0.7, Kind.ALIGNED: 0.3},
    45: {Kind.SYNTHETIC: 0.5, Kind.ALIGNED: 0.5},
    60: {Kind.SYNTHETIC: 0.25, Kind.ALIGNED: 0.25, Kind.UNALIGNED: 0.5},
}
ADVERSARIAL_START_EPOCH = 20
ALIGNED_EPOCH_COUNT = 60
TOTAL_EPOCH_COUNT = 80
ADVERSARIAL_WEIGHT = 0.01


class ErrnetStage(PublishedStage):
    name = "errnet"
    batch_sizes = 1, 1
    crop = 224
    accepts_unaligned = True

    def set_up(self) -> None:
        self.critic = build_discriminator(self.model.config)
        self.vgg = self.settings.features().build_vgg()

    @property
    def epoch(self) -> float:
        if Kind.UNALIGNED not in self.feed.kinds:
            return self.progress * ALIGNED_EPOCH_COUNT
        first_epoch = ALIGNED_EPOCH_COUNT if self.settings.is_fine_tuning else 0
        return first_epoch + self.progress * (TOTAL_EPOCH_COUNT - first_epoch)

    def get_rate_factor(self) -> float:
        return RATE_FACTORS[max(epoch for epoch in RATE_FACTORS if epoch <= self.epoch)]

    def get_mixture(self) -> Mapping[Kind, float]:
        return MIXTURES[max(epoch for epoch in MIXTURES if epoch <= self.epoch)]

    def get_update_order(self, step: int) -> Sequence[str]:
        return (CRITIC, GENERATOR) if self.epoch >= ADVERSARIAL_START_EPOCH else (GENERATOR,)

    def compute_generator_losses(self, batch: Batch) -> Losses:
        scene = self.model(batch["reflected"]).float()
        truth = batch["clean"]
        if self.feed.kind is Kind.UNALIGNED:
            terms = {"unaligned": compute_unaligned_loss(self.vgg, scene, truth)}
        else:
            terms = {
                "pixels": losses.compute_pixel_loss(scene, truth),
                "features": losses.compute_feature_loss(self.vgg, scene, truth),
            }
        if self.epoch >= ADVERSARIAL_START_EPOCH:
            terms["adversarial"] = ADVERSARIAL_WEIGHT * compute_relativistic_loss(
                self.critic(scene), self.critic(truth)
            )
        return terms

    def compute_critic_loss(self, batch: Batch, fake: Tensor) -> Tensor:
        return ADVERSARIAL_WEIGHT * compute_relativistic_loss(self.critic(batch["clean"]), self.critic(fake))
