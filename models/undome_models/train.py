"""From a directory of images to a checkpoint: which network, which stages, and each stage's data."""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from accelerate import Accelerator
from rich.progress import Progress

from undome.choices import NetworkName
from undome.errors import UndomeError
from undome.files import write_atomically
from undome.inference.model import CHECKPOINT
from undome_models import catalogue
from undome_models.catalogue import load_checkpoint
from undome_models.data.backgrounds import Backgrounds
from undome_models.data.feed import Feed, Kind, Mixture
from undome_models.data.pair_feed import PairFeed
from undome_models.data.pool import PoolSettings
from undome_models.data.rendered import TRAINING_LOG_ODDS, RenderedFeed, Renderer
from undome_models.data.training_data import TrainingData
from undome_models.data.user_renderer import UserRenderer
from undome_models.network.contract import Network, NetworkConfig
from undome_models.network.pretrained import Features
from undome_models.papers.dadnet.recipe import DadnetStage
from undome_models.papers.errnet.network import Errnet
from undome_models.papers.errnet.recipe import ErrnetStage
from undome_models.papers.ibcln.recipe import IbclnStage
from undome_models.papers.multitask.recipe import AdversarialStage, PretrainingStage
from undome_models.papers.ragnet.recipe import RagnetStage
from undome_models.training.compact import OverviewStage, TileStage
from undome_models.training.loop import Budget, Loop, start_accelerator
from undome_models.training.stage import Settings, Stage

STAGES: dict[NetworkName, tuple[type[Stage], ...]] = {
    NetworkName.COMPACT: (OverviewStage, TileStage),
    NetworkName.ERRNET: (ErrnetStage,),
    NetworkName.PLAIN_ERRNET: (ErrnetStage,),
    NetworkName.IBCLN: (IbclnStage,),
    NetworkName.RAGNET: (RagnetStage,),
    NetworkName.DADNET: (DadnetStage,),
    NetworkName.MULTITASK_GAN: (PretrainingStage, AdversarialStage),
}
IDENTITY_FILENAME = "run.json"


@dataclass(frozen=True)
class RunSettings:
    directory: Path
    start: Path | NetworkConfig  # a checkpoint, or what to build from scratch
    budget: Budget
    learning_rate: float | None = None
    batch: int | None = None
    features: str = "vgg19"
    seed: int = 0
    workers: int = 0
    compile: bool = False
    crossroad: bool = False


def _create_initial_model(start: Path | NetworkConfig, settings: Settings) -> Network:
    if isinstance(start, Path):
        return load_checkpoint(start)
    if start.architecture is not NetworkName.ERRNET:
        return catalogue.build_network(start)
    return Errnet.create_with_hypercolumn(start, settings.features())


def _record_identity(run_directory: Path, data: TrainingData, model: Network, start: Path | NetworkConfig) -> None:
    """Resuming another run's weights would silently give a model of other data."""
    origin = hashlib.sha256(start.read_bytes() if isinstance(start, Path) else b"")
    origin.update(ascii([path.name for path in (*data.scenes, *data.plates)]).encode())
    identity = json.dumps(
        {**model.config.model_dump(mode="json", exclude={"compact"}), "origin": origin.hexdigest()}
    ).encode()
    path = run_directory / IDENTITY_FILENAME
    is_foreign = path.read_bytes() != identity if path.exists() else (run_directory / CHECKPOINT).exists()
    if is_foreign:
        raise UndomeError(
            f"{run_directory} holds another network, or one from another start or other images. "
            "Name a new directory with -o."
        )
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(identity)


def _create_feed(
    stage_class: type[Stage], data: TrainingData, run: RunSettings, pool_settings: PoolSettings
) -> Mixture:
    batch_size = run.batch or stage_class.batch_sizes[pool_settings.device.type == "cuda"]
    feeds: list[Feed] = []
    if data.pairs:
        pair_kind = Kind.SYNTHETIC if data.pairs[0].reflection else Kind.ALIGNED
        feeds.append(PairFeed(data.pairs, pair_kind, stage_class.size, batch_size, pool_settings))
    if data.unaligned and stage_class.accepts_unaligned:
        feeds.append(PairFeed(data.unaligned, Kind.UNALIGNED, stage_class.size, batch_size, pool_settings))
    # The compact network also learns when to leave an image unchanged, which pairs do not teach.
    if data.backgrounds or data.plates or not data.pairs or stage_class in STAGES[NetworkName.COMPACT]:
        renderer = partial(UserRenderer, plates=data.plates) if data.is_user_data else Renderer
        render = renderer(Backgrounds(data.scenes), stage_class.size, stage_class.aspect)
        feeds.append(RenderedFeed(render, batch_size, pool_settings, run.compile))
    return Mixture(feeds)


def _train_stages(data: TrainingData, run: RunSettings, accelerator: Accelerator, progress: Progress) -> None:
    features = cache(partial(Features.load, run.features))
    settings = Settings(features, isinstance(run.start, Path), run.compile, run.crossroad)
    torch.manual_seed(run.seed)
    model = _create_initial_model(run.start, settings)
    compact = model.config.compact.model_copy(update={"training_log_odds": TRAINING_LOG_ODDS})
    model.config = model.config.model_copy(update={"compact": compact})
    architecture = model.config.architecture
    stage_classes = [
        stage_class
        for stage_class in STAGES[architecture]
        if not (stage_class.only_from_scratch and settings.is_fine_tuning)
    ]
    if data.unaligned and not any(stage_class.accepts_unaligned for stage_class in stage_classes):
        raise UndomeError(f"{architecture} has no loss for unaligned pairs. Move them away, or train an ERRNet.")
    with accelerator.main_process_first():
        _record_identity(run.directory, data, model, run.start)
    accelerator.init_trackers("tensorboard")
    for stage_index, stage_class in enumerate(stage_classes):
        pool_settings = PoolSettings(
            accelerator.device, (run.seed, accelerator.process_index, stage_index), run.workers
        )
        stage = stage_class(model, _create_feed(stage_class, data, run, pool_settings), settings)
        stage.learning_rate = run.learning_rate or stage.learning_rate
        # From here on, or every process would draw the same cameras and mirrorings.
        torch.manual_seed(hash(pool_settings.seed) % (1 << 32))
        fraction = stage_class.length / math.fsum(stage_class.length for stage_class in stage_classes)
        Loop(stage, stage_index, run.directory, accelerator).train(run.budget.scale_by(fraction), progress)


def train(data: TrainingData, run: RunSettings, progress: Progress) -> Path | None:
    """The checkpoint. Of several processes, only the first gets it."""
    accelerator = start_accelerator(run.directory)
    try:
        _train_stages(data, run, accelerator, progress)
        return run.directory / CHECKPOINT if accelerator.is_main_process else None
    finally:
        accelerator.end_training()
