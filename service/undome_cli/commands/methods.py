"""The methods that `evaluate` and `grade` compare."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from undome.choices import BackendName
from undome.filter.options import Options
from undome_cli.commands.common import SHIPPED_MODEL_NAME, open_models

if TYPE_CHECKING:
    from undome_models.evaluation.methods import Method

MethodsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        "--results",
        help=f"A model's folder, `{SHIPPED_MODEL_NAME}`, or a folder of finished results. "
        "Give it again to compare several.",
    ),
]


def open_methods(names: list[str] | None, backend: BackendName, options: Options) -> dict[str, Method]:
    from undome.inference.model import MANIFEST
    from undome_models.evaluation.methods import ModelMethod, ResultDirectory

    def open_method(name: str) -> Method:
        is_model = name == SHIPPED_MODEL_NAME or any(
            (Path(name) / file).exists() for file in (MANIFEST, f"model/{MANIFEST}")
        )
        if not is_model and (results := ResultDirectory(Path(name))):
            return results
        (selection,) = open_models([name], backend).values()
        return ModelMethod(selection, options, selection.model.hash)

    return {
        str(Path(name)).encode(errors="backslashreplace").decode(): open_method(name)
        for name in names or [SHIPPED_MODEL_NAME]
    }
