"""VGG (Simonyan and Zisserman, 2015), in torchvision's layout: features for losses, and RAGNet's encoder."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

BLOCKS = {"vgg19": (2, 2, 4, 4, 4), "vgg16": (2, 2, 3, 3, 3)}
WIDTHS = (64, 128, 256, 512, 512)
FIRST_RELUS = tuple(f"relu{block}_1" for block in range(1, 6))
SECOND_CONVOLUTIONS = tuple(f"conv{block}_2" for block in range(1, 6))


class Vgg(nn.Module):
    def __init__(self, name: str, last_layer: str, scale_channels: Callable[[int], int] = int) -> None:
        """The network ends at the layer named `last_layer`."""
        super().__init__()
        layers: dict[str, nn.Module] = {}
        input_channels = 3
        for block, (count, width) in enumerate(zip(BLOCKS[name], map(scale_channels, WIDTHS), strict=True), start=1):
            for index in range(1, count + 1):
                layers[f"conv{block}_{index}"] = nn.Conv2d(input_channels, width, 3, padding=1)
                layers[f"relu{block}_{index}"] = nn.ReLU()
                input_channels = width
            layers[f"pool{block}"] = nn.MaxPool2d(2)
        self.names = list(layers)[: list(layers).index(last_layer) + 1]
        self.features = nn.Sequential(*(layers[name] for name in self.names))

    def forward(self, activations: Tensor, taps: Sequence[str]) -> list[Tensor]:
        """The outputs of the named layers, shallowest first."""
        outputs = []
        for name, layer in zip(self.names, self.features, strict=True):
            activations = layer(activations)
            if name in taps:
                outputs.append(activations)
            if len(outputs) == len(taps):
                break
        return outputs
