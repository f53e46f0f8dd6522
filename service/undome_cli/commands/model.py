"""The commands that make models."""

import math
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from undome.choices import BackendName, NetworkName
from undome.errors import UndomeError
from undome_cli.commands.common import create_progress_bar, print_table, require_extra

if TYPE_CHECKING:
    from undome.inference.model import Model
    from undome_models.data.training_data import TrainingData
    from undome_models.network.contract import NetworkConfig

DEFAULT_MINUTES = 10
DEFAULT_STANDALONE_SIZE = "1920x1080"
MIN_STANDALONE_SIDE = 16

FeaturesOption = Annotated[
    str, typer.Option(help="ImageNet features for the published networks: vgg19, vgg16, or a safetensors file of one.")
]
TiledOption = Annotated[
    bool, typer.Option("--tiled", help="Run a published network on 256x256 tiles, not on the frame shrunk to that.")
]


def _resolve_checkpoint(path: Path) -> Path:
    from undome.inference.model import CHECKPOINT

    return path / CHECKPOINT if path.is_dir() else path


def _resolve_start(
    network: NetworkName | None, width: float | None, start: Path | None, scratch: bool
) -> Path | NetworkConfig:
    from undome.inference.model import SHIPPED
    from undome_models.network.contract import NetworkConfig

    if start:
        if network or width or scratch:
            raise UndomeError("A checkpoint brings its own network. Leave out --network, --width and --scratch.")
        return _resolve_checkpoint(start)
    if network in (None, NetworkName.COMPACT):
        if width:
            raise UndomeError("--width is for the published networks. Name one with --network.")
        return NetworkConfig() if scratch else _resolve_checkpoint(SHIPPED)
    return NetworkConfig(architecture=network, width=width or 1)


def _print_scores(
    training_data: TrainingData, held_out_data: TrainingData, start: Path | NetworkConfig, model: Model
) -> None:
    from undome.filter.estimate import Estimator, estimate_in_stages
    from undome.inference.backends.selection import BackendSelector
    from undome_export.torch_backend import TorchBackend
    from undome_models.catalogue import load_checkpoint
    from undome_models.evaluation import held_out

    models: dict[str, Estimator] = {}
    if isinstance(start, Path):
        models["before"] = partial(
            estimate_in_stages, TorchBackend(load_checkpoint(start), tile_by_tile=model.tile_by_tile)
        )
    models["after"] = BackendSelector(model, BackendName.CPU)
    with create_progress_bar() as progress:
        rows = held_out.compute_rows(held_out_data, models, progress)
    print(held_out.format_caption(training_data, held_out_data))
    print_table(held_out.HEADINGS, rows)


def train(
    data: Annotated[
        Path,
        typer.Argument(
            exists=True,
            file_okay=False,
            help="A directory from `capture` or `synth`, of pairs, or of clean photographs.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The run's directory. Naming it again resumes the run.")
    ] = Path("run"),
    minutes: Annotated[float | None, typer.Option(min=0.001, help=f"{DEFAULT_MINUTES} unless --steps is set.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="It ends at whichever comes first.")] = None,
    network: Annotated[
        NetworkName | None, typer.Option(help="The first is the default. The others start from random weights.")
    ] = None,
    width: Annotated[float | None, typer.Option(min=0.01, max=1, help="A fraction of the published channels.")] = None,
    start: Annotated[
        Path | None, typer.Option("--from", exists=True, help="A checkpoint or a model, in place of the shipped one.")
    ] = None,
    scratch: Annotated[bool, typer.Option("--scratch", help="Start from random weights.")] = False,
    learning_rate: Annotated[float | None, typer.Option(min=1e-9, max=1, help="In place of the recipe's.")] = None,
    batch: Annotated[
        int | None, typer.Option(min=1, max=1024, help="For each process, in place of the recipe's.")
    ] = None,
    features: FeaturesOption = "vgg19",
    crossroad: Annotated[bool, typer.Option("--crossroad", help="DADNet may give its layers in either order.")] = False,
    tiled: TiledOption = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    workers: Annotated[int, typer.Option(min=0, help="Processes that render samples. A GPU needs many.")] = 0,
    compile: Annotated[bool, typer.Option("--compile", help="For a long run of the compact network on a GPU.")] = False,
) -> None:
    """Fine-tune the shipped model on your own dome, or train any of the networks."""
    with require_extra("train"):
        import onnxscript  # noqa: F401  (or it would be missed only after the training)
        import tensorboard  # noqa: F401

        from undome_export.export import export_model
        from undome_models.data.training_data import split_training_data
        from undome_models.train import RunSettings, train
        from undome_models.training.loop import Budget

    origin = _resolve_start(network, width, start, scratch)
    budget = Budget(steps or math.inf, (minutes or (math.inf if steps else DEFAULT_MINUTES)) * 60)
    run_settings = RunSettings(
        output, origin, budget, learning_rate, batch, features, seed, workers, compile, crossroad
    )
    training_data, held_out_data = split_training_data(data)
    with create_progress_bar() as progress:
        checkpoint = train(training_data, run_settings, progress)
    if checkpoint:
        model = export_model(checkpoint, output / "model", lambda _: None, tiled)
        print(f"Model {model.hash}. To use it, give its camera this setting:\n    model: {model.folder.absolute()}")
        _print_scores(training_data, held_out_data, origin, model)  # last, since a published network takes minutes


def _parse_size(text: str) -> tuple[int, int]:
    from undome.media.images import MAX_PIXELS

    match = re.fullmatch(r"(\d{1,6})x(\d{1,6})", text)
    if not match or min(size := (int(match[1]), int(match[2]))) < MIN_STANDALONE_SIDE or math.prod(size) > MAX_PIXELS:
        raise UndomeError(
            f"--size is {text!r}. Give WIDTHxHEIGHT, such as {DEFAULT_STANDALONE_SIZE}, "
            f"with sides of at least {MIN_STANDALONE_SIDE} and at most {MAX_PIXELS:,} pixels in all."
        )
    return size


def _export_directory(checkpoint: Path, output: Path, tiled: bool, tensorrt: bool) -> None:
    from undome.inference.backends import candidates, driver
    from undome.inference.backends.engines import EngineCache
    from undome_export.export import export_model

    model = export_model(checkpoint, output, print, tiled)
    print(f"{output}: model {model.hash}")
    if tensorrt:
        engines = EngineCache(candidates.import_tensorrt(), model, driver.find_gpu().name)
        for graph in engines.graphs:
            engines.build_engine(graph)
            print(engines.get_path(graph))


def _export_standalone(
    checkpoint: Path, output: Path, size: tuple[int, int], fp16: bool, tiled: bool, tensorrt: bool
) -> None:
    from undome.inference.backends import candidates
    from undome_export.export import export_standalone
    from undome_export.standalone_engine import write_engine

    export_standalone(checkpoint, output, size, print, fp16, tiled)
    print(f"{output}: cleans images of {size[0]}x{size[1]}")
    if tensorrt:
        print(write_engine(candidates.import_tensorrt(), output, size))


def export(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The model's directory, or with --standalone, a .onnx file.")
    ],
    checkpoint: Annotated[
        Path | None,
        typer.Argument(exists=True, help="A checkpoint, or its directory. The shipped model unless given."),
    ] = None,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Write one ONNX file, from image to image, for other programs.")
    ] = False,
    size: Annotated[
        str | None, typer.Option(help=f"The standalone file's image size. {DEFAULT_STANDALONE_SIZE} unless set.")
    ] = None,
    fp16: Annotated[bool, typer.Option("--fp16", help="Run the standalone file's network in fp16, for a GPU.")] = False,
    tiled: TiledOption = False,
    tensorrt: Annotated[
        bool,
        typer.Option(
            "--tensorrt", help="Also build this GPU's engines: into the cache, or beside the standalone file."
        ),
    ] = False,
) -> None:
    """Turn a checkpoint into a model that can serve, or into a standalone ONNX file."""
    from undome.inference.model import SHIPPED

    if not standalone and (size is not None or fp16):
        raise UndomeError(
            "--size and --fp16 need --standalone. A model directory serves every size, in both precisions."
        )
    if standalone and (output.suffix != ".onnx" or output.is_dir()):
        raise UndomeError(f"--output is {output}. With --standalone, name a file that ends in .onnx.")
    image_size = _parse_size(DEFAULT_STANDALONE_SIZE if size is None else size)
    with require_extra("train"):
        import onnxscript  # noqa: F401  (PyTorch would import it only half-way through)

        import undome_export.export  # noqa: F401

    checkpoint = _resolve_checkpoint(checkpoint or SHIPPED)
    if standalone:
        _export_standalone(checkpoint, output, image_size, fp16, tiled, tensorrt)
    else:
        _export_directory(checkpoint, output, tiled, tensorrt)


def import_errnet(
    published: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="Such as errnet_060_00463920.pt.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The checkpoint to write.")],
    features: FeaturesOption = "vgg19",
) -> None:
    """Turn ERRNet's published checkpoint into one of undome's."""
    from undome.media.image_files import check_no_overwrite

    with require_extra("train"):
        from undome_models.network.checkpoint import save_checkpoint
        from undome_models.network.pretrained import Features
        from undome_models.papers.errnet import importing

    check_no_overwrite([published], [output])
    network = importing.import_errnet(published, partial(Features.load, features))
    save_checkpoint(network, output)
    print(f"{output}: {network.config.architecture}")
