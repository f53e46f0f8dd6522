"""A camera's baseline on disk: one NumPy archive for each sample, readable only by its owner."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np

from undome.files import write_atomically
from undome.filter.veils.baseline import MAX_CLOCK_GAP_S, MAX_SAMPLE_COUNT, Baseline, BaselineSample
from undome.filter.veils.thumbnail import SIZE

log = logging.getLogger(__name__)

FORMAT = 2
STORED_FIELDS = ("jpeg", "is_grey", "time_s", "duration_s", "is_veiled", "view_id")
SAVE_INTERVAL_S = 5


# Each REST request for a camera loads its baseline.
@lru_cache(2 * MAX_SAMPLE_COUNT)
def _read_sample(path: Path, modification_time_ns: int) -> BaselineSample | None:
    with np.load(path) as stored:
        stored_format = int(stored["undome_format"])
        if stored_format > FORMAT:
            log.warning("%s has format %d from a later undome, and is left unchanged", path, stored_format)
            return None
        if stored_format == 1:
            # Format 1 kept a view's darkest image, which may be far darker than is typical. A duration of 0 keeps it
            # out of the statistics, so it serves as a reference only once newer samples show that it is typical.
            jpeg = BaselineSample.from_rgb(stored["picture"], False, 0).jpeg
            sample = BaselineSample(
                jpeg, bool(stored["is_grey"]), float(stored["used_s"]), 0, False, path.stem, path.stem
            )
        else:
            fields = {name: stored[name] if name == "jpeg" else stored[name].item() for name in STORED_FIELDS}
            sample = BaselineSample(**fields, sample_id=path.stem)
    if (shape := sample.decode_rgb().shape) != (SIZE[1], SIZE[0], 3):
        raise ValueError(f"image shape {shape} does not match the thumbnail size {SIZE}")
    if not np.isfinite(sample.time_s) or not 0 <= sample.duration_s < np.inf:
        raise ValueError(f"invalid time_s {sample.time_s} or duration_s {sample.duration_s}")
    return sample


class BaselineStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._saved: dict[str, BaselineSample | None] = {}  # by sample ID; None for a file that is to be deleted

    def load(self) -> Baseline:
        """Read-only, so any process may call it. The next `save` deletes damaged and expired files."""
        for path in self._directory.glob("[!.]*.npz"):
            try:
                sample = _read_sample(path, path.stat().st_mtime_ns)
            except FileNotFoundError:  # the camera's worker has just evicted it
                continue
            except Exception as error:  # zipfile and NumPy raise a dozen types on damaged files
                log.warning("the reference %s is damaged (%s), so it is dropped", path, error)
                self._saved[path.stem] = None
                continue
            if sample:
                self._saved[path.stem] = sample
        baseline = Baseline(filter(None, self._saved.values()), MAX_CLOCK_GAP_S)
        baseline.samples = tuple(baseline.select_unexpired(time.time()))
        return baseline

    def save(self, baseline: Baseline) -> None:
        samples = {sample.sample_id: sample for sample in baseline.samples}
        try:
            # Deleting comes first, so that a full disk cannot keep a forgotten view.
            for sample_id in self._saved.keys() - samples.keys():
                (self._directory / f"{sample_id}.npz").unlink(missing_ok=True)
                del self._saved[sample_id]
            for sample_id, sample in samples.items():
                if self._saved.get(sample_id) is not sample:
                    self._write_sample(sample)
        except OSError as error:
            log.warning(
                "cannot keep references in %s (%s), so a restart will lose them", self._directory, error.strerror
            )

    @contextmanager
    def open_baseline(self) -> Iterator[Baseline]:
        """Loads the baseline. A thread saves its changes, so that a slow disk delays no frame."""
        baseline = self.load()
        stop_event = threading.Event()

        def save_periodically() -> None:
            while not stop_event.wait(SAVE_INTERVAL_S):
                self.save(baseline)
            self.save(baseline)

        thread = threading.Thread(target=save_periodically, daemon=True)
        thread.start()
        try:
            yield baseline
        finally:
            stop_event.set()
            thread.join()

    def _write_sample(self, sample: BaselineSample) -> None:
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        with write_atomically(self._directory / f"{sample.sample_id}.npz") as partial_path:
            partial_path.touch(0o600)
            np.savez(partial_path, undome_format=FORMAT, **{name: getattr(sample, name) for name in STORED_FIELDS})
        self._saved[sample.sample_id] = sample
