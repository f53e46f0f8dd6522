"""The configuration and the base classes of all networks."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from undome.choices import NetworkName

LEAK = 0.2


Widths = Annotated[tuple[Annotated[int, Field(ge=4, le=1024)], ...], Field(min_length=4, max_length=5)]


class CompactConfig(BaseModel):
    """What the compact network's graphs depend on, apart from its weights."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    first_widths: Widths = (16, 32, 64, 128, 192)
    unrolled_widths: Widths = (32, 48, 80, 128)
    last_widths: Widths = (32, 64, 96, 144)
    tile_widths: Widths = (16, 32, 48, 64)
    # The prior log odds of a reflection in the training images. Subtracting them gives the confidence at even odds.
    training_log_odds: float = 0.0
    # The layer is scaled by this. On new scenes the network sometimes overestimates: 0.96 costs 0.2 dB, and halves
    # the dark specks.
    caution: float = Field(default=0.96, gt=0, le=1)
    # Whether the overview also runs on the mirrored frame. The mean of the two gains 0.3 dB, for twice the work.
    mirrored: bool = True


class NetworkConfig(BaseModel):
    """All that is needed to build a network again. A checkpoint stores it."""

    model_config = ConfigDict(frozen=True)

    architecture: NetworkName = NetworkName.COMPACT
    width: float = Field(default=1, gt=0, le=1)  # as a fraction of the published channels
    features: Literal["vgg19", "vgg16"] = "vgg19"  # of a hypercolumn
    compact: CompactConfig = CompactConfig()  # the published networks ignore it

    def scale_channels(self, published_count: int) -> int:
        return max(4, round(published_count * self.width / 4) * 4)


class Network(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config


class ImageNetwork(Network):
    """A network that predicts the scene. The export converts the light that it removes into a layer."""

    def forward(self, image: Tensor) -> Tensor:
        """From RGB in [0, 1] at 256x256 to the scene without its reflection, not yet clamped."""
        raise NotImplementedError


def initialise_normally(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
