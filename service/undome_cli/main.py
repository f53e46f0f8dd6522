"""The CLI's entry point. It defers almost all imports until the signal handlers are installed."""

import io
import sys

from undome_cli.interrupts import InterruptHandler

INTERRUPTED_EXIT_CODE = 130


def _run_app() -> None:
    import typer

    from undome import logs
    from undome.errors import UndomeError
    from undome_cli.app import app

    logs.start_logging()
    try:
        sys.exit(app(prog_name="undome", standalone_mode=False))
    except typer.Abort:
        sys.exit("Aborted.")
    except typer.TyperException as error:  # a usage error quotes the arguments, which may include a camera's URL
        error.show(usage := io.StringIO())  # type: ignore[attr-defined]
        sys.stderr.write(logs.redact_secrets(usage.getvalue()))
        sys.exit(error.exit_code)
    except UndomeError as error:
        sys.exit(logs.redact_secrets(str(error)))
    except OSError as error:
        sys.exit(logs.redact_secrets(f"{error.filename}: {error.strerror}." if error.filename else str(error)))


def main() -> None:
    try:
        with InterruptHandler():
            _run_app()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)
