"""The limits of uploads, and the parameters that the main process adds to each as JSON in a request header."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from undome.filter.options import Options

MAX_UPLOADS = 8
MAX_UPLOAD_BYTES = 64 << 20
PARAMETERS_HEADER = "x-undome-parameters"


@dataclass(frozen=True)
class UploadParameters:
    options: Options
    inference_socket: Path
    model_hash: str  # used until inference reports which weights it serves
    baseline_directory: Path | None  # the camera's, if it removes veils
    preview: bool = False  # respond with the original above the cleaned image, instead of the cleaned file

    def encode_header(self) -> str:
        return json.dumps(asdict(self), default=os.fspath)

    @staticmethod
    def decode_header(value: str) -> UploadParameters:
        return _ADAPTER.validate_python(json.loads(value))


_ADAPTER = TypeAdapter(UploadParameters)
