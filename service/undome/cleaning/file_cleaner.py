"""Cleans one image or video file with a run's settings."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from undome.choices import BackendName
from undome.cleaning.done import FORMAT_1_MARK, DoneRecord, compute_fingerprint
from undome.cleaning.output_guard import OutputGuard
from undome.cleaning.plan import Job
from undome.cleaning.time_lapse import TimeLapseCleaner
from undome.cleaning.video import FILE_ENCODING, clean_video
from undome.filter.image import clean_image
from undome.filter.options import Options
from undome.filter.time_lapse import TimeLapseFilter
from undome.filter.veils.detector import VeilDetector
from undome.filter.video import SyncEstimator, VideoFilter
from undome.inference.backends.job import JobEstimator
from undome.inference.model import Model
from undome.media import images
from undome.media.image_files import clean_image_file
from undome.media.marking import format_mark
from undome.media.memory import translate_memory_errors


class Outcome(NamedTuple):
    is_changed: bool
    is_copied: bool = False
    is_other_view: bool = False  # an image of another view than the reference's
    notes: tuple[str, ...] = ()


class FileCleaner:
    """Thread-safe, unless it cleans a time-lapse."""

    def __init__(
        self,
        model: Model,
        backend: BackendName,
        options: Options,
        reference: Path | None,
        passthrough: bool,
        capture_times_s: dict[Path, float] | None = None,
    ) -> None:
        """With `capture_times_s`, the images are one camera's time-lapse, and must come in that order."""
        self._options = options
        self._passthrough = passthrough
        self._mark = format_mark(model.hash)
        self._reference = reference
        self._reference_rgb = images.read_image(reference).rgb if reference else None
        self._estimator = JobEstimator(model, backend)
        self._time_lapse = None
        if capture_times_s is not None:
            time_lapse_filter = TimeLapseFilter(self._estimator, options, self._create_veil_detector())
            self._time_lapse = TimeLapseCleaner(time_lapse_filter, capture_times_s)

    @property
    def is_time_lapse(self) -> bool:
        return self._time_lapse is not None

    def skip_job(self, job: Job) -> None:
        if self._time_lapse and job.is_image:
            self._time_lapse.skip_image(job.source)

    def set_progress(self, fraction: float) -> None:
        """`fraction` is of the whole run. The estimator uses it to decide whether to start a GPU back end."""
        self._estimator.progress = fraction

    def create_record(self, output_directory: Path) -> DoneRecord:
        """The record's settings are all that decides an output, beside its input."""
        reference_fingerprint = self._reference and compute_fingerprint(self._reference)
        settings = self._mark, self._options, self._passthrough, reference_fingerprint
        format_1_settings = product(
            {self._mark, FORMAT_1_MARK}, {self._options, Options()}, (True, False), {reference_fingerprint, None}
        )
        current_settings = repr((*settings, "time-lapse") if self._time_lapse else settings)
        return DoneRecord(output_directory, current_settings, [current_settings, *map(repr, format_1_settings)])

    def _create_veil_detector(self) -> VeilDetector:
        return VeilDetector(reference_rgb=self._reference_rgb)

    def _create_video_filter(self) -> VideoFilter:
        return VideoFilter(SyncEstimator(self._estimator), self._options, self._create_veil_detector())

    def clean_file(self, job: Job, guard: OutputGuard, on_progress: Callable[[float], None]) -> Outcome:
        """`on_progress` gets the completed fraction of a video. An exception from it aborts the job."""
        source = job.source
        target = job.target
        options = self._options
        register_output = partial(guard.register_output, source, compute_fingerprint(source), target)
        if job.is_image:
            if self._time_lapse:
                clean_rgb = partial(self._time_lapse.clean_image, source)
            else:
                # A detector remembers the last ring that it saw, so unrelated images cannot share one.
                detect_veil = None if self._reference_rgb is None else self._create_veil_detector().detect
                clean_rgb = partial(clean_image, self._estimator, options=options, detect_veil=detect_veil)
            image_outcome = clean_image_file(source, target, clean_rgb, self._mark, register_output)
            is_other_view = bool(self._reference) and not image_outcome.is_known_view and not options.is_off
            return Outcome(image_outcome.is_changed, is_other_view=is_other_view)
        with translate_memory_errors(source):
            video_outcome = clean_video(
                source,
                target,
                self._create_video_filter,
                FILE_ENCODING,
                self._mark,
                on_progress,
                self._passthrough,
                register_output,
            )
        return Outcome(video_outcome.is_changed, video_outcome.is_copied, notes=tuple(video_outcome.notes))
