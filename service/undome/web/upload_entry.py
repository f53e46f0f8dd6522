"""The upload process's entry point. The main process imports this module, and none of that process's libraries."""

from pathlib import Path

from undome.parent import Parent


def run_upload_process(socket: Path, parent: Parent) -> None:
    from undome.web.upload_process import serve_uploads

    serve_uploads(socket, parent)
