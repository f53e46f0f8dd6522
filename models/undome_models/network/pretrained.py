"""VGG's ImageNet weights, from the Hugging Face hub or from a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError, safe_open
from torch import Tensor

from undome.errors import UndomeError
from undome_models.network.vgg import BLOCKS, Vgg

ONLY_IN_VGG19 = "features.34.weight"


def _download_weights(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository = f"timm/{name}.tv_in1k"
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # its errors come from several HTTP libraries
        raise UndomeError(
            f"Cannot download {repository} from the Hugging Face hub ({type(error).__name__}). "
            "Name its model.safetensors with --features, or try another of: " + ", ".join(BLOCKS) + "."
        ) from error


@dataclass(frozen=True)
class Features:
    name: Literal["vgg19", "vgg16"]
    weights: dict[str, Tensor]

    @classmethod
    def load(cls, source: str) -> Features:
        """`source` is vgg19, vgg16, or a safetensors file of either."""
        path = _download_weights(source) if source in BLOCKS else Path(source)
        try:
            with safe_open(path, "pt") as file:
                weights = {name: file.get_tensor(name) for name in file.keys() if name.startswith("features.")}  # noqa: SIM118
            features = cls("vgg19" if ONLY_IN_VGG19 in weights else "vgg16", weights)
            features.build_vgg()
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            raise UndomeError(
                f"--features {source} is neither vgg19, vgg16, nor a safetensors file of one in torchvision's layout."
            ) from error
        return features

    def load_into(self, vgg: Vgg) -> Vgg:
        vgg.load_state_dict({name: self.weights[name] for name in vgg.state_dict()})
        return vgg.requires_grad_(False)

    def build_vgg(self) -> Vgg:
        """Ends at the deepest layer that any loss uses."""
        return self.load_into(Vgg(self.name, "conv5_2"))
