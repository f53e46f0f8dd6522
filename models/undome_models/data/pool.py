"""A pool of rendered samples on the training device, so that a fast GPU reuses them and never waits for rendering."""

import itertools
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

type Batch = dict[str, Tensor]
type Render = Callable[[Generator, int], dict[str, Any]]
"""Makes the arrays of one item, for a group."""

# Items are rendered for each group in turn. Parts of two items of one group go together: night with night.
GROUP_COUNT = 4
GPU_MEMORY_FRACTION = 0.2
CPU_BYTES = 1 << 29
QUEUED_ROUNDS = 32


@dataclass(frozen=True)
class PoolSettings:
    device: torch.device
    seed: tuple[int, ...]
    workers: int = 0


@dataclass
class _Rounds(Dataset[Batch]):
    render: Render
    seed: tuple[int, ...]

    def __getitem__(self, round_index: int) -> Batch:
        cv2.setNumThreads(1)
        rng = np.random.default_rng((*self.seed, round_index))
        return default_collate([self.render(rng, group) for group in range(GROUP_COUNT)])


class SamplePool:
    """With no workers, each step's items are new and depend only on the seed and the step."""

    def __init__(self, render: Render, batch_size: int, pool_settings: PoolSettings) -> None:
        self.batch_size = batch_size
        self._settings = pool_settings
        self._rounds = _Rounds(render, pool_settings.seed)
        self._rounds_per_step = self._capacity = -(-batch_size // GROUP_COUNT)  # in rounds of all groups
        example = self._rounds[0]
        if pool_settings.workers:
            on_gpu = pool_settings.device.type == "cuda"
            budget_bytes = (
                torch.cuda.mem_get_info(pool_settings.device)[1] * GPU_MEMORY_FRACTION if on_gpu else CPU_BYTES
            )
            self._capacity = max(
                self._rounds_per_step, int(budget_bytes) // sum(part.nbytes for part in example.values())
            )
        self._buffers = {
            name: part.new_empty((self._capacity, *part.shape), device=pool_settings.device)
            for name, part in example.items()
        }
        self._stored_rounds = 0
        self._item_count = torch.zeros((), dtype=torch.long, device=pool_settings.device)
        self._queue: queue.Queue[Batch | Exception] = queue.Queue(QUEUED_ROUNDS)
        self._is_closed = False
        self._loader: threading.Thread | None = None

    def refill(self, step: int) -> None:
        if not self._settings.workers:
            for round_index in range(step * self._rounds_per_step, (step + 1) * self._rounds_per_step):
                self._store_round(self._rounds[round_index])
        else:
            self._loader = self._loader or self._start_workers(step * self._rounds_per_step)
            for _ in range(max(self._rounds_per_step - self._stored_rounds, self._queue.qsize())):
                if isinstance(queued := self._queue.get(), Exception):
                    raise queued
                self._store_round(queued)
        self._item_count.fill_(min(self._stored_rounds, self._capacity) * GROUP_COUNT)

    def _start_workers(self, first_round: int) -> threading.Thread:
        pin_memory = self._settings.device.type == "cuda"
        loader = DataLoader(
            self._rounds,
            None,
            sampler=itertools.count(first_round),
            num_workers=self._settings.workers,
            pin_memory=pin_memory,
            multiprocessing_context="fork",  # or each worker would import PyTorch again
        )
        rounds = iter(loader)

        def fill_queue() -> None:
            try:
                while not self._is_closed:
                    self._queue.put(next(rounds))
            except Exception as error:
                self._queue.put(error)

        thread = threading.Thread(target=fill_queue, daemon=True)
        thread.start()
        return thread

    def _store_round(self, items: Batch) -> None:
        for name, buffer in self._buffers.items():
            buffer[self._stored_rounds % self._capacity].copy_(items[name], non_blocking=True)
        self._stored_rounds += 1

    def sample_batch(self, independent_keys: tuple[str, ...] = ()) -> Batch:
        """`batch_size` items, without a host synchronisation. `independent_keys` come from other items of the group."""
        device = self._settings.device
        positions = torch.arange(self.batch_size, device=device) + torch.randint(GROUP_COUNT, (), device=device)
        indices, other_indices = (
            positions + torch.randint(1 << 24, (2, 1), device=device) * GROUP_COUNT
        ) % self._item_count
        return {
            name: buffer.flatten(0, 1).index_select(0, other_indices if name in independent_keys else indices)
            for name, buffer in self._buffers.items()
        }

    def close(self) -> None:
        self._is_closed = True
        while self._loader and self._loader.is_alive():
            if not self._queue.empty():
                self._queue.get()
            self._loader.join(0.01)
