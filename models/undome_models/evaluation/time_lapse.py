"""Scoring the filter on real cameras' stills over days, against a label for each still."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from undome.errors import UndomeError
from undome.filter.time_lapse import TimeLapseFilter
from undome.filter.veils.detector import VeilDetector
from undome.media import images
from undome.media.capture_time import read_capture_times
from undome_models.data.photos import list_images
from undome_models.evaluation.methods import Method, ModelMethod

LABELS_FILE = "labels.csv"
SCORED_LABELS = ("clear", "glare", "weather")
UNSCORED_LABEL = "unsure"
PATCH_SIZE = (21, 21)
CHANGED_LEVELS = 6  # in the most darkened patch
DARKENED_LEVELS = 10  # over the whole image


@dataclass(frozen=True)
class Still:
    path: Path
    name: str  # relative to the directory that is evaluated
    time_s: float
    label: str


@dataclass(frozen=True)
class StillScore:
    name: str
    label: str
    is_changed: bool
    mean_darkening: float


def find_labels_file(directory: Path) -> Path | None:
    """Searches `directory`, and then its parent in case `directory` is one camera of several."""
    candidates = directory / LABELS_FILE, directory.resolve().parent / LABELS_FILE
    return next((path for path in candidates if path.is_file()), None)


def _read_labels(labels_path: Path) -> dict[Path, dict[Path, str]]:
    """Returns each camera's directory, with the label of each of its stills."""
    try:
        text = labels_path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UndomeError(f"{labels_path} is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.") from error
    reader = csv.reader(text.splitlines(), delimiter=max(",;\t", key=text.count))
    rows = ([field.strip() for field in row] for row in reader if "".join(row).strip())
    columns = [name.lower() for name in next(rows, [])]
    if not {"file", "label"} <= set(columns):
        raise UndomeError(f"{labels_path} needs the columns file and label, but has {columns}.")
    cameras: dict[Path, dict[Path, str]] = defaultdict(dict)
    for row in rows:
        fields = dict(zip(columns, row, strict=False))
        location = f"{labels_path}, line {reader.line_num}"
        label = fields.get("label", "").lower()
        if label not in (allowed := (*SCORED_LABELS, UNSCORED_LABEL)):
            raise UndomeError(f"{location}: label is {label!r}, and must be one of {', '.join(allowed)}.")
        camera_directory = labels_path.parent.resolve() / fields.get("camera", "")
        if not (path := camera_directory / fields.get("file", "")).is_file():
            raise UndomeError(f"{location}: {path} does not exist.")
        if cameras[camera_directory].setdefault(path, label) != label:
            raise UndomeError(f"{location}: {path.name} already has the label {cameras[camera_directory][path]!r}.")
    return cameras


def read_sequences(directory: Path, labels_path: Path) -> list[list[Still]]:
    """Each camera's stills in capture order. Those without a label are replayed but not scored."""
    root = directory.resolve()
    sequences = []
    for camera_directory, labels in _read_labels(labels_path).items():
        if camera_directory.is_relative_to(root):
            times_s = read_capture_times(list_images(camera_directory)).times_s
            sequences.append(
                [
                    Still(path, str(path.relative_to(root)), time_s, labels.get(path, UNSCORED_LABEL))
                    for path, time_s in times_s.items()
                ]
            )
    if not sequences:
        raise UndomeError(f"{labels_path} labels no image in {directory}.")
    return sequences


def score_sequence(stills: list[Still], method: Method) -> Iterator[StillScore]:
    time_lapse = None
    if isinstance(method, ModelMethod):
        time_lapse = TimeLapseFilter(method.estimator, method.options, VeilDetector())
    for still in stills:
        rgb = images.read_image(still.path).rgb
        cleaned = time_lapse.clean_image(rgb, still.time_s) if time_lapse else method.get_result(still.name, rgb)
        darkening = cv2.cvtColor(cv2.subtract(rgb, cleaned.picture, dtype=cv2.CV_32F), cv2.COLOR_RGB2GRAY)
        is_changed = bool(np.max(cv2.blur(darkening, PATCH_SIZE)) > CHANGED_LEVELS)
        yield StillScore(still.name, still.label, is_changed, float(darkening.mean()))


def summarise_scores(scores: list[StillScore]) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    for label in SCORED_LABELS:
        is_changed = [score.is_changed for score in scores if score.label == label]
        summary[f"{label}_images"] = len(is_changed)
        summary[f"{label}_changed"] = sum(is_changed)
        summary[f"{label}_changed_fraction"] = sum(is_changed) / len(is_changed) if is_changed else None
    summary["clear_darkened"] = sum(
        score.label == "clear" and score.mean_darkening > DARKENED_LEVELS for score in scores
    )
    return summary | {"scores": list(map(asdict, scores))}
