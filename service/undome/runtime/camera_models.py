"""Which model, and which inference process, serves each camera."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from undome.config.schema import Camera
from undome.inference.model import Model
from undome.runtime.process_names import INFERENCE


@dataclass(frozen=True)
class CameraModels:
    default: Model
    by_camera: dict[str, Model] = field(default_factory=dict)

    def open_camera_models(self, cameras: Mapping[str, Camera]) -> Self:
        """Returns a copy with the models that `cameras` name."""
        models = {name: Model.open(camera.model) for name, camera in cameras.items() if camera.model}
        return type(self)(self.default, models)

    @property
    def by_process_name(self) -> dict[str, Model]:
        return {self.get_process_name(camera): self.get_model(camera) for camera in (*self.by_camera, None)}

    def get_model(self, camera: str | None) -> Model:
        return self.default if camera is None else self.by_camera.get(camera, self.default)

    def get_process_name(self, camera: str | None) -> str:
        """Each model has its own process, so that changing one camera's model disturbs no other camera."""
        model_hash = self.get_model(camera).hash
        return INFERENCE if model_hash == self.default.hash else f"{INFERENCE}-{model_hash}"
