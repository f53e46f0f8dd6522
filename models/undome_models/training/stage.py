"""The contract between the training loop and whatever it trains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.optim import Optimizer

from undome_models.data.feed import Kind, Mixture
from undome_models.data.pool import Batch
from undome_models.network.contract import Network
from undome_models.network.pretrained import Features

type Losses = dict[str, Tensor]

GENERATOR = "generator"
CRITIC = "critic"


@dataclass(frozen=True)
class Settings:
    features: Callable[[], Features]  # called only by what needs them, since they are a large download
    is_fine_tuning: bool = False
    compile: bool = False
    crossroad: bool = False


class Stage(nn.Module):
    """One phase of training, in which the generator and any critic alternate to minimise their losses."""

    name: str
    size: tuple[int, int]  # of its images
    aspect: float | None = None  # of its scenes; None for random aspects, resized to `size`
    batch_sizes: tuple[int, int]  # on a CPU, and on a GPU
    learning_rate: float
    length = 1.0  # relative to the network's other stages
    max_gradient_norm = float("inf")
    only_from_scratch = False
    accepts_unaligned = False
    is_capturable = False  # whether every step does the same on the device, at any `progress`

    def __init__(self, model: Network, feed: Mixture, settings: Settings) -> None:
        super().__init__()
        self.model = model.train()
        self.feed = feed
        self.settings = settings
        self.progress = 0.0  # the completed fraction of the stage
        self.set_up()

    def set_up(self) -> None:
        """Adds what else the stage needs."""

    def build_optimisers(self) -> dict[str, list[Optimizer]]:
        """The optimisers of each role."""
        raise NotImplementedError

    def get_rate_factor(self) -> float:
        return 1.0

    def get_mixture(self) -> Mapping[Kind, float]:
        return {Kind.SYNTHETIC: 0.7, Kind.ALIGNED: 0.3}

    def get_update_order(self, step: int) -> Sequence[str]:
        return (GENERATOR,)

    def draw_batch(self) -> Batch:
        return self.feed.draw_batch()

    def forward(self, role: str, batch: Batch) -> Losses:
        raise NotImplementedError

    def render_previews(self, batch: Batch) -> Sequence[Tensor]:
        """The input, the output and the ground truth, for TensorBoard."""
        raise NotImplementedError
