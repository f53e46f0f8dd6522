"""`undome grade`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from undome.choices import BackendName
from undome.filter.options import Options
from undome_cli.commands.common import BackendOption, create_progress_bar, print_table
from undome_cli.commands.methods import MethodsOption, open_methods

if TYPE_CHECKING:
    from undome_models.evaluation.methods import Method


def grade(
    pictures: Annotated[
        Path | None,
        typer.Argument(exists=True, file_okay=False, help="Pictures with reflections. Leave it out to tally."),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file of grades. Naming it again goes on.")] = Path(
        "grades.json"
    ),
    models: MethodsOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 8681,
    backend: BackendOption = BackendName.CPU,
) -> None:
    """Let people grade models in a browser, blind, and tally their grades."""
    from undome_models.evaluation import grade_tables
    from undome_models.evaluation.grades import Grades

    if pictures:
        _serve_grading(pictures, output, open_methods(models, backend, Options()), port)
    grades = Grades.read(output)
    print(f"{output}: {sum(map(len, grades.answers.values()))} answers from {len(grades.answers)} raters")
    print_table(*grade_tables.build_model_table(grades))
    print_table(*grade_tables.build_rater_table(grades))


def _serve_grading(directory: Path, output: Path, methods: dict[str, Method], port: int) -> None:
    from undome.config.schema import Listener
    from undome.runtime.ports import open_listener
    from undome.web.server import BoundedServer
    from undome_models.evaluation.grades import open_grades
    from undome_models.evaluation.grading_app import create_app
    from undome_models.evaluation.study import Study

    with create_progress_bar() as progress:
        study = Study(directory, methods, lambda paths: progress.track(paths, description="Reading the pictures"))
    with (
        open_listener(Listener(port=port), "--port") as listener,
        open_grades(output, study.models, study.results) as grades,
        suppress(KeyboardInterrupt),
    ):
        grades.reconcile_images(study.keys)
        grades.save(output)
        server = BoundedServer(create_app(study, grades, output))
        print(f"Grade at http://127.0.0.1:{port}. Ctrl-C ends it, and tallies.", flush=True)
        server.run([listener])
