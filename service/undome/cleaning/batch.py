"""Cleans many files. A failed job does not stop the others."""

import errno
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from undome.cleaning.file_cleaner import FileCleaner, Outcome
from undome.cleaning.output_guard import OutputGuard
from undome.cleaning.plan import Job, Plan
from undome.errors import UndomeError

IMAGE_THREAD_COUNT = 4  # videos run serially: their codecs are multithreaded, and one may use gigabytes
MAX_QUEUED_IMAGES = 64  # so that one large image does not leave the other threads idle
FILE_COST_BYTES = 200_000  # the progress bar counts bytes, and this much more for each file
FATAL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # the remaining jobs would fail too


@dataclass
class BatchStatistics:
    image_count: int = 0
    video_count: int = 0
    changed_count: int = 0
    skipped_count: int = 0
    other_view_count: int = 0
    failed_sources: list[Path] = field(default_factory=list)
    remaining_count: int = 0


class _StoppedError(Exception):
    pass


def _estimate_cost(job: Job) -> int:
    return job.size_bytes + FILE_COST_BYTES


def _has_case_collision(job: Job) -> bool:
    return job.target.exists() and any(
        variant.exists() and variant.samefile(job.target) for variant in job.case_variants
    )


def _format_error(source: Path, error: Exception) -> str:
    if isinstance(error, UndomeError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or source}: {error.strerror}."
    return f"{source}: it could not be cleaned ({type(error).__name__}: {error})."


class Batch:
    def __init__(
        self, plan: Plan, output_directory: Path, cleaner: FileCleaner, skip_done: bool, overwrite: bool = False
    ) -> None:
        """Raises if a job would replace a file that is not an unmodified output, unless `overwrite` is set."""
        self.statistics = BatchStatistics(remaining_count=len(plan.jobs))
        self._plan = plan
        self._output_directory = output_directory
        self._cleaner = cleaner
        self._skip_done = skip_done
        self._record = cleaner.create_record(output_directory)
        self._guard = OutputGuard(self._record, overwrite)
        self._guard.check_targets(
            (job.source, job.target) for job in plan.jobs if not (_has_case_collision(job) or self._can_skip(job))
        )
        self._total_cost = sum(map(_estimate_cost, plan.jobs))
        self._finished_cost = 0
        self._skipped_cost = 0  # the part of `_finished_cost` that does not predict the remaining time
        self._active_costs: dict[Job, float] = {}
        self._lock = threading.Lock()
        self._is_stopped = False

    def run_jobs(self, on_message: Callable[[str], None], on_progress: Callable[[float, int], None]) -> None:
        """`on_message` gets each error and note. `on_progress` gets the completed fraction and the remaining job count.

        `statistics` is accurate even after KeyboardInterrupt.
        """
        self._on_message = on_message
        self._on_progress = on_progress
        for note in self._plan.notes:
            on_message(note)
        for source, error in self._plan.errors:
            self._record_failure(source, error)
        if jobs := self._plan.jobs:
            self._output_directory.mkdir(parents=True, exist_ok=True)
        self._run_in_parallel([job for job in jobs if self._is_independent(job)])
        for job in jobs:
            if not self._is_independent(job):
                self._run_job(job)

    def _is_independent(self, job: Job) -> bool:
        return job.is_image and not job.case_variants and not self._cleaner.is_time_lapse

    def _run_in_parallel(self, jobs: list[Job]) -> None:
        with ThreadPoolExecutor(IMAGE_THREAD_COUNT) as pool:
            try:
                for _ in pool.map(self._run_job, jobs, buffersize=MAX_QUEUED_IMAGES):
                    pass
            except BaseException:
                self._is_stopped = True
                raise

    def _run_job(self, job: Job) -> None:
        outcome = None
        failure = None
        try:
            self._update_progress(job, 0)
            outcome = self._clean_or_skip(job)
        except _StoppedError:
            return
        except Exception as error:  # a damaged file can make a library raise anything
            failure = error
        with self._lock:
            self._active_costs.pop(job, None)
            self._finished_cost += _estimate_cost(job)
            self.statistics.remaining_count -= 1
            if failure:
                self._record_failure(job.source, failure)
            else:
                self._record_outcome(job, outcome)
            self._report_progress()

    def _clean_or_skip(self, job: Job) -> Outcome | None:
        """Returns None if an earlier run finished the job."""
        if _has_case_collision(job):
            raise UndomeError(
                f"{job.source}: on this disk, {job.target} is the same file as {job.case_variants[0]}. Rename one."
            )
        if self._can_skip(job):
            self._cleaner.skip_job(job)
            return None
        return self._cleaner.clean_file(job, self._guard, lambda fraction: self._update_progress(job, fraction))

    def _can_skip(self, job: Job) -> bool:
        return self._skip_done and self._record.is_job_done(job.source, job.target)

    def _update_progress(self, job: Job, fraction: float) -> None:
        if self._is_stopped:
            raise _StoppedError
        with self._lock:
            self._active_costs[job] = fraction * _estimate_cost(job)
            self._report_progress()

    def _report_progress(self) -> None:
        completed_cost = self._finished_cost + sum(self._active_costs.values())
        self._cleaner.set_progress(
            (completed_cost - self._skipped_cost) / max(1, self._total_cost - self._skipped_cost)
        )
        self._on_progress(completed_cost / self._total_cost, self.statistics.remaining_count)

    def _record_failure(self, source: Path, error: Exception) -> None:
        self.statistics.failed_sources.append(source)
        self._is_stopped |= isinstance(error, OSError) and error.errno in FATAL_ERRNOS
        self._on_message(_format_error(source, error))

    def _record_outcome(self, job: Job, outcome: Outcome | None) -> None:
        statistics = self.statistics
        if outcome is None:
            statistics.skipped_count += 1
            self._skipped_cost += _estimate_cost(job)
            return
        statistics.image_count += job.is_image
        statistics.video_count += not job.is_image
        statistics.changed_count += outcome.is_changed
        statistics.other_view_count += outcome.is_other_view
        for note in outcome.notes:
            self._on_message(f"{job.source}: {note}")
