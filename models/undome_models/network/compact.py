"""The default model: an overview of the frame, then tiles."""

from torch import Tensor

from undome_models.network.contract import Network, NetworkConfig
from undome_models.network.overview import OverviewNetwork
from undome_models.network.tile import TileNetwork

# Light below this is set to zero, and is faded in up to twice this. It applies to a scene of typical
# brightness, where it is about one level, and less in a darker one. Without it no pixel would ever be skipped.
MIN_LIGHT = 0.003


def suppress_faint_light(layer: Tensor, exposure: Tensor) -> Tensor:
    return layer * (layer * (exposure / MIN_LIGHT) - 1).clip(0, 1)


class CompactErrnet(Network):
    def __init__(self, config: NetworkConfig | None = None) -> None:
        super().__init__(config or NetworkConfig())
        self.overview = OverviewNetwork(self.config.compact)
        self.tile = TileNetwork(self.config.compact.tile_widths)
