"""Every command, by its name."""

from typing import Annotated

import typer

from undome_cli.commands import bench, clean, data, demo, doctor, evaluate, grade, model, serve

app = typer.Typer(
    help="Removes a dome cover's reflections from video and pictures.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, and those hold passwords
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        from undome.inference.model import Model

        print(f"undome {version('undome')}, model {Model.open().hash}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and the model's hash."
        ),
    ] = False,
) -> None:
    pass


for command in (
    demo.demo,
    serve.serve,
    clean.clean,
    doctor.doctor,
    serve.urls,
    bench.bench,
    bench.soak,
    data.capture,
    data.synth,
    model.train,
    evaluate.evaluate,
    grade.grade,
    model.export,
):
    app.command()(command)
app.command("import")(model.import_errnet)
