"""DADNet (Zou et al., 2020): one U-Net that predicts both layers, and its three discriminators."""

from torch import Tensor, nn

from undome_models.network.contract import ImageNetwork, NetworkConfig, initialise_normally
from undome_models.papers.pix2pix import PATCH_WIDTHS, UNet, build_patch_gan

CRITIC_INPUT_SIZE = 64


class Dadnet(ImageNetwork):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.layers = UNet(config, 6, regularised=False)
        initialise_normally(self)

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(image)[:, :3]


def build_discriminators(config: NetworkConfig) -> nn.ModuleList:
    """Their inputs are the image with the scene, the image with the reflection, and the two layers."""
    scene, reflection = (build_patch_gan(config, 6, nn.BatchNorm2d, 2, PATCH_WIDTHS[:3]) for _ in range(2))
    separation = nn.Sequential(
        nn.Upsample((CRITIC_INPUT_SIZE, CRITIC_INPUT_SIZE)), build_patch_gan(config, 6, nn.BatchNorm2d, 2)
    )
    initialise_normally(networks := nn.ModuleList([scene, reflection, separation]))
    return networks
