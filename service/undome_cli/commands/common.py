"""Options and output that several commands share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from undome.choices import BackendName
from undome.errors import UndomeError
from undome.filter.options import HELP, PASSES, STRENGTH, Mode

if TYPE_CHECKING:
    from rich.progress import Progress

    from undome.config.schema import Config
    from undome.inference.backends.selection import BackendSelector

SHIPPED_MODEL_NAME = "shipped"

ModelOption = Annotated[Path | None, typer.Option(help="A model's folder, in place of the shipped model.")]
BackendOption = Annotated[BackendName, typer.Option(help="What runs the model.")]
ModeOption = Annotated[Mode, typer.Option(help=HELP["mode"])]
StrengthOption = Annotated[float, typer.Option(min=STRENGTH.min, max=STRENGTH.max, help=HELP["strength"])]
PassesOption = Annotated[int, typer.Option(min=PASSES.min, max=PASSES.max, help=HELP["passes"])]
TransportOption = Annotated[str, typer.Option(help="tcp or udp.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]


def create_progress_bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal)


def print_escaped(text: str, file: TextIO) -> None:
    """Escapes unprintable characters: a file name may contain line breaks, terminal escapes or undecodable bytes."""
    print("".join(character if character.isprintable() else ascii(character)[1:-1] for character in text), file=file)


def print_table(headings: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def hide_command_line(command: str) -> None:
    """A camera's URL may contain its password, and every user of the host can list command lines."""
    os.environ["SPT_NOENV"] = "1"  # otherwise setproctitle also overwrites the environment
    from setproctitle import setproctitle

    setproctitle(f"undome {command}")


def open_models(names: list[str] | None, backend: BackendName) -> dict[str, BackendSelector]:
    from undome.inference.backends.selection import BackendSelector
    from undome.inference.model import Model

    models = {
        str(Path(name)): Model.open(None if name == SHIPPED_MODEL_NAME else Path(name))
        for name in names or [SHIPPED_MODEL_NAME]
    }
    return {name: BackendSelector(model, backend, wait=True) for name, model in models.items()}


def load_camera_config(target: str | None, transport: str, model: Path | None = None) -> Config:
    """Loads a camera's URL or a config file, and registers its passwords for redaction from all messages."""
    from undome import logs
    from undome.config.source import ConfigSource

    if transport not in ("tcp", "udp"):
        raise UndomeError(f"--transport must be tcp or udp, not {transport!r}.")
    config = ConfigSource(target, {"model": model and model.absolute()}).load()
    logs.register_secrets(config.secrets)
    if transport == "udp":
        cameras = {name: camera.model_copy(update={"transport": transport}) for name, camera in config.cameras.items()}
        return config.model_copy(update={"cameras": cameras})
    return config


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UndomeError(f'This needs {error.name}. In undome\'s directory, run: pip install ".[{extra}]"') from None
