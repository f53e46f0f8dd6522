"""`undome doctor`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from undome_cli.commands.common import (
    ModelOption,
    TransportOption,
    create_progress_bar,
    hide_command_line,
    load_camera_config,
    print_table,
)

if TYPE_CHECKING:
    from undome_cli.diagnosis.site import CameraReport

DEFAULT_DURATION_S = 10  # detecting a veil takes three samples, two seconds apart
MAX_DURATION_S = 600


def doctor(
    target: Annotated[
        str | None, typer.Argument(metavar="[CONFIG | URL]", help="A config file, or one camera's rtsp:// URL.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where the cameras' pictures go.")] = Path(
        "undome-doctor"
    ),
    seconds: Annotated[
        int, typer.Option(min=1, max=MAX_DURATION_S, help="How long to watch the cameras.")
    ] = DEFAULT_DURATION_S,
    transport: TransportOption = "tcp",
    model: ModelOption = None,
) -> None:
    """Check this box, and what the live filter makes of each camera."""
    hide_command_line("doctor")
    from undome.config.source import ConfigSource
    from undome.inference.model import Model
    from undome.runtime.overrides import apply_stored_overrides
    from undome_cli.diagnosis.host import check_host
    from undome_cli.diagnosis.site import SiteDiagnosis

    config = apply_stored_overrides(load_camera_config(target, transport, model), ConfigSource(target).resolved_file)
    loaded_model = Model.open(config.model)
    if config.cameras:
        output.mkdir(parents=True, exist_ok=True)  # fail before recording
    diagnosis = SiteDiagnosis(config, loaded_model, seconds, output)
    checks = list(check_host(config, loaded_model))
    print_table(("Part", "State", "Detail"), [(check.component, check.state, check.detail) for check in checks])
    failed_components = [check.component for check in checks if check.is_fault]
    print(
        f"This box is not ready: see {', '.join(failed_components)}." if failed_components else "This box is ready.",
        flush=True,
    )
    with create_progress_bar() as progress:
        task_id = progress.add_task(f"Watching for {seconds} s", total=len(config.cameras))
        reports = diagnosis.collect_reports(lambda: progress.advance(task_id))
    if reports:
        _print_reports(reports, output)
    if failed_components or any(report.error_message for report in reports):
        raise typer.Exit(1)


def _format_row(report: CameraReport) -> tuple[str, ...]:
    from undome.relay.passthrough_policy import CODEC_NAMES

    if (result := report.result) is None:
        return report.name, "FAILS: see below", "", "", ""
    stream = f"{CODEC_NAMES.get(report.codec, report.codec)} {result.size[0]}x{result.size[1]}"
    # Round down, so that a confidence below the 90% threshold is never displayed as 90%.
    confidence_range = dict.fromkeys(
        f"{int(extreme(result.confidences) * 100)}%" for extreme in (min, max) if result.confidences
    )
    rate = f", {result.fps:.0f} fps" if result.fps else ""
    return report.name, result.text, " to ".join(confidence_range), str(report.reference_count), stream + rate


def _print_reports(reports: list[CameraReport], output_directory: Path) -> None:
    from undome import logs

    print_table(("Camera", "The filter", "Confidence", "References", "Stream"), list(map(_format_row, reports)))
    names_by_advice: dict[str, list[str]] = {}
    for report in reports:
        if report.result and report.result.advice:
            names_by_advice.setdefault(report.result.advice, []).append(report.name)
    for advice, names in names_by_advice.items():
        print(f"{', '.join(names)}: {advice}")
    if any(report.result for report in reports):
        name = reports[0].name if len(reports) == 1 else "NAME"
        print(f"See {output_directory / name}-before.png, -after.png and -removed.png.")
        print("Where nothing is removed, -always.png shows what `mode: always` would do.", flush=True)
    for report in reports:
        if report.error_message:
            print(logs.redact_secrets(f"{report.name}: {report.error_message}"), file=sys.stderr)
