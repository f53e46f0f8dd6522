"""RAGNet's recipe."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from undome_models.data.feed import Kind
from undome_models.data.pool import Batch
from undome_models.papers.adversarial import compute_cross_entropy, compute_discriminator_loss
from undome_models.papers.ragnet import losses
from undome_models.papers.ragnet.network import Ragnet, build_discriminator
from undome_models.papers.stage import PublishedStage, concatenate_channels
from undome_models.training.stage import CRITIC, GENERATOR, Losses


class RagnetStage(PublishedStage):
    name = "ragnet"
    model: Ragnet
    batch_sizes = 1, 1
    crop = 224

    def set_up(self) -> None:
        self.critic = build_discriminator(self.model.config)
        self.vgg = self.settings.features().build_vgg()

    def get_update_order(self, step: int) -> Sequence[str]:
        return (GENERATOR,) if step % 2 else (CRITIC, GENERATOR)

    def compute_generator_losses(self, batch: Batch) -> Losses:
        separation = self.model.separate_layers(batch["reflected"])
        scene = separation.scene.float()
        reflection = separation.reflection.float()
        terms = {
            "features": losses.compute_feature_loss(self.vgg, scene, batch["clean"]),
            "exclusion": losses.compute_exclusion_loss(scene, reflection),
            "adversarial": 0.01
            * compute_cross_entropy(self.critic(concatenate_channels(batch["reflected"], scene)), 1),
        }
        if self.feed.kind is Kind.SYNTHETIC:
            truth = batch["reflection"]
            terms["reflection"] = functional.l1_loss(reflection, truth)
            terms["reflection features"] = losses.compute_feature_loss(self.vgg, reflection, truth)
            terms["masks"] = losses.compute_mask_loss(separation.masks, truth)
        return terms

    def compute_critic_loss(self, batch: Batch, fake: Tensor) -> Tensor:
        return compute_discriminator_loss(
            *(self.critic(concatenate_channels(batch["reflected"], scene)) for scene in (batch["clean"], fake))
        )
