"""`undome clean`."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from undome.choices import BackendName
from undome.errors import UndomeError
from undome.filter.options import HELP, Options
from undome_cli.commands.common import (
    BackendOption,
    ModelOption,
    ModeOption,
    PassesOption,
    StrengthOption,
    create_progress_bar,
    print_escaped,
)

if TYPE_CHECKING:
    from undome.cleaning.batch import Batch, BatchStatistics
    from undome.cleaning.file_cleaner import FileCleaner
    from undome.cleaning.output_guard import OutputGuard
    from undome.cleaning.plan import Job

MAX_LISTED_NAMES = 5  # in the summary


def clean(
    sources: Annotated[
        list[Path], typer.Argument(metavar="IN...", readable=False, help="Pictures, video files and folders of both.")
    ],
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="The file or folder to write.")],
    skip_done: Annotated[
        bool, typer.Option("--skip-done", help="Skip what an earlier run finished, if nothing has changed since.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also replace files that undome did not write, or that changed since.")
    ] = False,
    mode: ModeOption = Options.mode,
    strength: StrengthOption = Options.strength,
    passes: PassesOption = Options.passes,
    reference: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="The same view at a clearer time, to remove a veil by."),
    ] = None,
    time_lapse: Annotated[
        bool,
        typer.Option(
            "--time-lapse", help="The pictures are one fixed camera's stills: remove veils by the earlier ones."
        ),
    ] = False,
    veils: Annotated[bool, typer.Option(help=HELP["veils"])] = Options.veils,
    passthrough: Annotated[
        bool, typer.Option(help="Copy a video that has no glare, in place of encoding it again.")
    ] = True,
    backend: BackendOption = BackendName.AUTO,
    model: ModelOption = None,
) -> None:
    """Clean pictures, video files and folders of them."""
    from undome.cleaning.batch import Batch
    from undome.cleaning.file_cleaner import FileCleaner
    from undome.cleaning.output_guard import OutputGuard
    from undome.cleaning.plan import Plan, plan_batch, plan_single_job
    from undome.cleaning.time_lapse import sort_by_capture_time
    from undome.inference.model import Model

    if (reference or time_lapse) and not veils:
        option = "--reference" if reference else "--time-lapse"
        raise UndomeError(f"{option} is for removing veils. Leave out --no-veils.")
    target = Path(output)
    protected = [reference] if reference else []
    is_directory = output.endswith("/") or target.is_dir()
    is_single = len(sources) == 1 and not sources[0].is_dir()
    if len(sources) > 1 and not is_directory and _has_media_suffix(target):
        raise UndomeError(
            f"Several inputs go into a folder, and {target} looks like a file. For a folder, end it in /."
        )
    if is_single and time_lapse:
        raise UndomeError(f"--time-lapse needs a directory or several pictures, and {sources[0]} is not a directory.")
    if is_single:
        plan = Plan([plan_single_job(sources[0], target, is_directory, protected)])
    else:
        plan = plan_batch(sources, target, protected)
    options = Options(mode, strength, passes, veils=veils)
    capture_times_s = sort_by_capture_time(plan) if time_lapse else None
    if veils and not (reference or time_lapse or options.is_off) and sum(job.is_image for job in plan.jobs) > 1:
        plan.notes.append(
            "Only rings are looked for in pictures. To remove veils too, add --time-lapse for one camera's stills, "
            "or --reference."
        )
    cleaner = FileCleaner(Model.open(model), backend, options, reference, passthrough, capture_times_s)
    output_directory = plan.jobs[0].target.parent if is_single else target
    if is_single and not skip_done:
        _run_single_job(
            plan.jobs[0], cleaner, OutputGuard(cleaner.create_record(output_directory), overwrite), reference
        )
        return
    _run_batch(Batch(plan, output_directory, cleaner, skip_done, overwrite), target, plan.ignored_files)


def _has_media_suffix(path: Path) -> bool:
    from undome.media import images
    from undome.media.recordings.reader import VIDEO_SUFFIXES

    return bool(images.get_format(path)) or path.suffix.lower() in VIDEO_SUFFIXES


def _print_message(text: str) -> None:
    print_escaped(text, sys.stderr)


def _run_single_job(job: Job, cleaner: FileCleaner, guard: OutputGuard, reference: Path | None) -> None:
    guard.check_targets([(job.source, job.target)])
    if job.is_image:
        outcome = cleaner.clean_file(job, guard, lambda _: None)
        action = ""
    else:
        with create_progress_bar() as progress:
            task_id = progress.add_task("cleaning", total=None)

            def update_progress(fraction: float) -> None:
                cleaner.set_progress(fraction)
                progress.update(task_id, completed=fraction, total=1)

            outcome = cleaner.clean_file(job, guard, update_progress)
        action = "copied, " if outcome.is_copied else "written, "
    for note in outcome.notes:
        _print_message(f"{job.source}: {note}")
    print_escaped(
        f"{job.target}: {action}{'reflection removed' if outcome.is_changed else 'nothing removed'}", sys.stdout
    )
    if outcome.is_other_view:
        _print_message(f"{reference} does not show the same view, so no veil was looked for.")


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _format_names(names: list[str]) -> str:
    return ", ".join(names[:MAX_LISTED_NAMES] + ["..."] * (len(names) > MAX_LISTED_NAMES))


def _format_summary(statistics: BatchStatistics, ignored_files: list[Path]) -> str:
    kinds = [
        _format_count(count, noun)
        for count, noun in ((statistics.image_count, "picture"), (statistics.video_count, "video"))
        if count
    ]
    parts = [
        f"{' and '.join(kinds)} written, {statistics.changed_count} with a reflection removed"
        if kinds
        else "nothing written"
    ]
    if statistics.skipped_count:
        parts.append(f"{statistics.skipped_count} already done")
    if ignored_files:
        suffixes = Counter(path.suffix.lower() or "no suffix" for path in ignored_files).most_common()
        suffix_names = _format_names([name for name, _ in suffixes])
        parts.append(f"{_format_count(len(ignored_files), 'other file')} skipped ({suffix_names})")
    if statistics.failed_sources:
        parts.append(
            f"{len(statistics.failed_sources)} failed ({_format_names(sorted(map(str, statistics.failed_sources)))})"
        )
    if statistics.remaining_count:
        parts.append(f"{statistics.remaining_count} left. To go on, run it again with --skip-done")
    return "; ".join(parts)


def _run_batch(batch: Batch, target: Path, ignored_files: list[Path]) -> None:
    statistics = batch.statistics
    job_count = statistics.remaining_count
    try:
        with create_progress_bar() as progress:
            task_id = progress.add_task("", total=1)

            def update_progress(fraction: float, remaining_count: int) -> None:
                progress.update(
                    task_id, completed=fraction, description=f"{job_count - remaining_count} of {job_count}"
                )

            batch.run_jobs(_print_message, update_progress)
    except KeyboardInterrupt:
        print_escaped(f"{target}: {_format_summary(statistics, ignored_files)}", sys.stdout)
        raise
    print_escaped(f"{target}: {_format_summary(statistics, ignored_files)}", sys.stdout)
    if statistics.other_view_count:
        _print_message(
            f"{statistics.other_view_count} do not show the reference's view, so no veil was looked for in them."
        )
    if statistics.failed_sources:
        raise typer.Exit(1)
