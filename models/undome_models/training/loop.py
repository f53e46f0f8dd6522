"""One resumable training loop for every network."""

import copy
import ctypes
import logging
import math
import shutil
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import Accelerator
from rich.progress import Progress
from torch import Tensor, nn

from undome.inference.model import CHECKPOINT
from undome_models.network.checkpoint import save_checkpoint
from undome_models.network.contract import Network
from undome_models.training.stage import Stage
from undome_models.training.step import Stepper

log = logging.getLogger(__name__)

AVERAGED_STEPS = 500
AVERAGED_FRACTION = 0.05  # of the steps so far, while that is fewer
SAVE_EVERY_S = 60
LOGGED_IMAGE_COUNT = 4
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


@dataclass(frozen=True)
class Budget:
    """A stage ends at whichever comes first."""

    steps: float = math.inf
    seconds: float = math.inf

    def scale_by(self, fraction: float) -> Budget:
        return Budget(self.steps * fraction, self.seconds * fraction)

    def compute_used_fraction(self, steps: int, seconds: float) -> float:
        return max(steps / self.steps, seconds / self.seconds)


def start_accelerator(run_directory: Path) -> Accelerator:
    # By default, glibc returns every large tensor to the kernel, and each step faults all of them in again.
    for threshold in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(threshold, (1 << 31) - 1)
    on_cpu = not torch.cuda.is_available()
    fast_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16")) if on_cpu else torch.cuda.is_bf16_supported()
    return Accelerator(
        cpu=on_cpu, mixed_precision="bf16" if fast_bf16 else "no", log_with="tensorboard", project_dir=run_directory
    )


def _list_float_tensors(model: nn.Module) -> list[Tensor]:
    return [value for value in model.state_dict().values() if value.is_floating_point()]


class LoopState(nn.Module):
    """The loop's resumable state: the averaged weights, and the steps and seconds so far."""

    used: Tensor

    def __init__(self, model: Network) -> None:
        super().__init__()
        self.average = copy.deepcopy(model)
        self.register_buffer("used", torch.zeros(2, dtype=torch.float64))


class Loop:
    def __init__(self, stage: Stage, stage_index: int, run_directory: Path, accelerator: Accelerator) -> None:
        """`stage_index` is the stage's position in the run."""
        self._stage_index = stage_index
        self._stage = stage
        self._run_directory = run_directory
        self._accelerator = accelerator
        stage.to(accelerator.device).to(memory_format=torch.channels_last)
        self._state = LoopState(stage.model)
        for module in (stage, self._state):
            accelerator.prepare_model(module, evaluation_mode=True)  # `Stepper` shares the gradients
        self._steppers = {
            role: Stepper(stage, role, optimisers, accelerator) for role, optimisers in stage.build_optimisers().items()
        }
        self._losses: dict[str, list[Tensor]] = defaultdict(list)
        if states := sorted(run_directory.glob(f"state/{stage_index}-*")):
            accelerator.load_state(states[-1])

    def train(self, budget: Budget, progress: Progress) -> None:
        """Leaves the stage's model with its averaged weights, which are also in the run's checkpoint."""
        stage = self._stage
        weights = _list_float_tensors(self._stage.model)
        averages = _list_float_tensors(self._state.average)
        step = int(self._state.used[0])
        seconds = float(self._state.used[1])
        task = progress.add_task(stage.name, total=1)
        saved_s = seconds
        origin_s = None
        try:
            while (fraction := budget.compute_used_fraction(step, seconds)) < 1:
                stage.progress = fraction
                self._run_step(step)
                torch._foreach_lerp_(averages, weights, 1 / min(AVERAGED_STEPS, 1 + step * AVERAGED_FRACTION))
                origin_s = origin_s or time.monotonic() - seconds  # the first step may compile, and is not timed
                step = step + 1
                seconds = self._average_over_processes(time.monotonic() - origin_s)
                progress.update(task, completed=fraction)
                if budget.compute_used_fraction(step, seconds) >= 1 or seconds - saved_s >= SAVE_EVERY_S:
                    self._log_progress(step)
                    self._save_state(step, seconds)
                    saved_s = seconds
        finally:
            stage.feed.close()
        stage.model.load_state_dict(self._state.average.state_dict())
        self._accelerator.free_memory()

    def _run_step(self, step: int) -> None:
        stage = self._stage
        stage.feed.refill(step, stage.get_mixture())
        for role in stage.get_update_order(step):
            for name, loss in self._steppers[role](stage.learning_rate * stage.get_rate_factor()).items():
                self._losses[name].append(loss.clone())

    def _average_over_processes(self, seconds: float) -> float:
        """All processes must stop and save at the same step."""
        if self._accelerator.num_processes == 1:
            return seconds
        return float(self._accelerator.reduce(torch.tensor(seconds, device=self._accelerator.device), "mean"))

    def _log_progress(self, step: int) -> None:
        stage = self._stage
        accelerator = self._accelerator
        means = {name: float(torch.stack(losses).nanmean()) for name, losses in self._losses.items()}
        self._losses.clear()
        if accelerator.is_main_process:
            log.info(
                "%s, step %d: %s", stage.name, step, ", ".join(f"{name} {loss:.4g}" for name, loss in means.items())
            )
            accelerator.log({f"{stage.name}/{name}": loss for name, loss in means.items()}, step)
            with torch.no_grad(), torch.random.fork_rng([]):
                rows = torch.cat(
                    [part[:LOGGED_IMAGE_COUNT] for part in stage.render_previews(stage.draw_batch())], dim=3
                )
            accelerator.get_tracker("tensorboard").log_images({stage.name: rows.clip(0, 1).cpu()}, step)

    def _save_state(self, step: int, seconds: float) -> None:
        self._state.used.copy_(torch.tensor([step, seconds]))
        partial_directory = self._run_directory / "state" / "partial"
        self._accelerator.save_state(partial_directory)
        self._accelerator.wait_for_everyone()
        if self._accelerator.is_main_process:
            save_checkpoint(self._state.average, self._run_directory / CHECKPOINT)
            latest_state = partial_directory.rename(partial_directory.with_name(f"{self._stage_index}-{step:09}"))
            # A later stage's state is from before this one was given more time.
            for stale_state in set(self._run_directory.glob(f"state/[{self._stage_index}-9]-*")) - {latest_state}:
                shutil.rmtree(stale_state)
        self._accelerator.wait_for_everyone()
