"""A device's identity, derived from the camera's name and a random seed in the state directory."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path

from undome.errors import UndomeError
from undome.files import write_durably

SEED_FILE = "onvif.json"
FORMAT_VERSION = 1
MANUFACTURER = "undome"


def load_or_create_seed(state_directory: Path) -> uuid.UUID:
    path = state_directory / SEED_FILE
    try:
        if not path.exists():
            write_durably(path, json.dumps({"undome_format": FORMAT_VERSION, "seed": str(uuid.uuid4())}))
        return uuid.UUID(json.loads(path.read_bytes())["seed"])
    except OSError as error:
        raise UndomeError(f"cannot store the devices' identity in {path} ({error.strerror}).") from None
    except ValueError, LookupError, TypeError, AttributeError:
        raise UndomeError(
            f"{path} is damaged. Restore it, or delete it and add the cameras to recorders again."
        ) from None


@dataclass(frozen=True)
class Identity:
    name: str
    seed: uuid.UUID

    @property
    def _uuid(self) -> uuid.UUID:
        return uuid.uuid5(self.seed, self.name)

    @property
    def endpoint(self) -> str:
        return self._uuid.urn

    @property
    def hardware_address(self) -> str:
        """The prefix 02 marks a locally administered address, which is assigned to no vendor."""
        return (b"\x02" + self._uuid.bytes[-5:]).hex(":")

    @property
    def serial_number(self) -> str:
        return self._uuid.hex[-16:].upper()

    @property
    def scopes(self) -> list[str]:
        paths = "Profile/Streaming", "type/video_encoder", f"name/{self.name}", f"hardware/{MANUFACTURER}"
        return [f"onvif://www.onvif.org/{path}" for path in (*paths, f"MAC/{self.hardware_address}")]
