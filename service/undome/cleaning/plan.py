"""Maps a run's input files to output paths, without writing anything."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from undome.cleaning.done import RECORD_NAME
from undome.errors import UndomeError
from undome.media import images
from undome.media.image_files import check_no_overwrite
from undome.media.recordings.output import CONTAINERS
from undome.media.recordings.reader import VIDEO_SUFFIXES

DEFAULT_CONTAINER = ".mp4"
# Thumbnail and trash directories whose names have no leading dot.
SYSTEM_DIRECTORIES = {"@eaDir", "#recycle", "@Recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


@dataclass(frozen=True, slots=True)
class Job:
    source: Path
    target: Path
    is_image: bool
    size_bytes: int = 0
    case_variants: tuple[Path, ...] = ()  # earlier targets that are the same file on a case-insensitive file system


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    ignored_files: list[Path] = field(default_factory=list)  # their suffixes denote neither an image nor a video
    errors: list[tuple[Path, Exception]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _create_job(source: Path, target: Path, is_image: bool, size_bytes: int) -> Job:
    """Appends to an unwritable suffix and does not replace it, so that `a.dav` cannot collide with `a.mp4`."""
    if is_image and not images.get_format(target):
        target = target.with_name(target.name + images.detect_suffix(source))
    elif not is_image and target.suffix.lower() not in CONTAINERS:
        target = target.with_name(target.name + DEFAULT_CONTAINER)
    return Job(source, target, is_image, size_bytes)


def _create_explicit_job(source: Path, target: Path) -> Job:
    """The type of a file that is named on the command line is also detected from its contents."""
    return _create_job(source, target, images.is_image_file(source), source.stat().st_size)


def plan_single_job(source: Path, output: Path, is_directory: bool, protected: list[Path]) -> Job:
    if not source.exists():
        raise UndomeError(f"{source} does not exist.")
    job = (
        _create_explicit_job(source, output / source.name)
        if is_directory
        else Job(source, output, images.is_image_file(source))
    )
    check_no_overwrite([source, *protected], [job.target])
    return job


def _resolve_parent(path: Path) -> Path:
    """Returns an absolute path in which a final symlink is not resolved."""
    return Path(os.path.realpath(path)) if path.name in ("", "..") else Path(os.path.realpath(path.parent), path.name)


def _map_output_paths(sources: list[Path], plan: Plan) -> dict[Path, Path]:
    """Returns each input's path relative to the output directory. Duplicate inputs are dropped."""
    sources_by_path = {_resolve_parent(source): source for source in sources}
    if len(sources) == 1:
        return {sources[0]: Path()}
    name, count = Counter(path.name for path in sources_by_path).most_common(1)[0]
    if count == 1:
        return {source: Path(path.name) for path, source in sources_by_path.items()}
    common_directory = os.path.commonpath([path.parent for path in sources_by_path])
    plan.notes.append(f"Several inputs are named {name}, so each input keeps its path below {common_directory}.")
    return {source: path.relative_to(common_directory) for path, source in sources_by_path.items()}


def _walk_files(source: Path, output: Path, plan: Plan) -> Iterator[Path]:
    """Symlinks to directories are not followed, so no cycle is possible."""

    def record_error(error: OSError) -> None:
        plan.errors.append((Path(error.filename), error))

    real_output = os.path.realpath(output)
    for parent, directory_names, names in os.walk(source, onerror=record_error):
        directories = [
            Path(parent, name) for name in sorted(directory_names) if name[0] != "." and name not in SYSTEM_DIRECTORIES
        ]
        directories = [directory for directory in directories if os.path.realpath(directory) != real_output]
        plan.notes += [
            f"{directory}: a link to a folder is not followed. Name it as an input."
            for directory in directories
            if directory.is_symlink()
        ]
        directory_names[:] = [directory.name for directory in directories]
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")


def _add_file(path: Path, target: Path, is_explicit: bool, plan: Plan) -> None:
    is_image = bool(images.get_format(path))
    if not (is_explicit or is_image or path.suffix.lower() in VIDEO_SUFFIXES):
        plan.ignored_files.append(path)
        return
    try:
        size_bytes = path.stat().st_size
        if not path.is_file():  # reading a pipe would block forever
            raise UndomeError(f"{path}: it is not a plain file.")
        plan.jobs.append(
            _create_explicit_job(path, target) if is_explicit else _create_job(path, target, is_image, size_bytes)
        )
    except (UndomeError, OSError) as error:
        plan.errors.append((path, error))


def _assign_unique_targets(jobs: list[Job]) -> Iterator[Job]:
    """Numbers colliding targets. A file whose name is unchanged has priority."""
    reserved_targets = {job.target for job in jobs if job.target.name == job.source.name}
    assigned_targets: set[Path] = set()
    variants_by_folded_path: dict[str, tuple[Path, ...]] = {}
    for job in jobs:
        target = job.target
        number = 1
        if target in assigned_targets and target.name == job.source.name:  # an input that is also in an input directory
            continue
        while target.name != job.source.name and target in reserved_targets:
            target = job.target.with_stem(f"{job.target.stem}.{(number := number + 1)}")
        reserved_targets.add(target)
        assigned_targets.add(target)
        case_variants = variants_by_folded_path.get(folded_path := str(target).casefold(), ())
        variants_by_folded_path[folded_path] = (*case_variants, target)
        yield replace(job, target=target, case_variants=case_variants)


def plan_batch(sources: list[Path], output: Path, protected: list[Path]) -> Plan:
    """A single directory's contents go directly into `output`. Several inputs each keep their name below it."""
    if output.exists() and not output.is_dir():
        raise UndomeError(f"{output} is a file. The output of a folder, or of several inputs, must be a folder.")
    plan = Plan()
    for source, relative_path in _map_output_paths(sources, plan).items():
        if not os.path.isdir(source):  # noqa: PTH112 (it must not raise PermissionError)
            _add_file(source, output / relative_path, True, plan)
        elif not (output.exists() and source.samefile(output)):
            for path in _walk_files(source, output, plan):
                _add_file(path, output / relative_path / path.relative_to(source), False, plan)
        elif len(sources) == 1 or not (output / RECORD_NAME).exists():  # else `*` has matched an earlier run's output
            raise UndomeError(f"{output} is an input, and undome never overwrites one. Choose another output.")
    if not plan.jobs and not plan.errors:
        names = ", ".join(map(str, sources))
        raise UndomeError(" ".join([f"No picture ({images.FORMAT_NAMES}) or video is in {names}.", *plan.notes]))
    plan.jobs = list(_assign_unique_targets(plan.jobs))
    inputs = [*protected, *plan.ignored_files, *(job.source for job in plan.jobs), *(path for path, _ in plan.errors)]
    check_no_overwrite(inputs, [job.target for job in plan.jobs])
    return plan
