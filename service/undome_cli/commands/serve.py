"""The commands that run the service and print its addresses."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from undome.choices import BackendName
from undome_cli.commands.common import ModelOption, hide_command_line

if TYPE_CHECKING:
    from undome.config.schema import Config
    from undome.config.source import ConfigSource
    from undome.runtime.service import Service

Target = Annotated[
    str | None,
    typer.Argument(metavar="[URL|FILE]", help="One camera's rtsp:// URL, or a config file. With neither, HTTP only."),
]
Host = Annotated[
    str | None,
    typer.Option(
        help="The address to listen on. Beyond 127.0.0.1, a password is needed, and generated if none is set."
    ),
]
RtspPort = Annotated[int | None, typer.Option(help="8654 unless set.")]
HttpPort = Annotated[int | None, typer.Option(help="8680 unless set.")]


def create_config_source(
    target: str | None, host: str | None, rtsp_port: int | None, http_port: int | None, **overrides: object
) -> ConfigSource:
    from undome.config.source import ConfigSource

    return ConfigSource(
        target, {"rtsp.host": host, "http.host": host, "rtsp.port": rtsp_port, "http.port": http_port, **overrides}
    )


def _print_addresses(config: Config) -> None:
    from undome.config.address import format_url_host
    from undome.runtime.status import get_onvif_url, get_stream_urls

    host = socket.gethostname()
    rtsp = config.rtsp
    rows = [("Dashboard", f"http://{format_url_host(config.http.get_advertised_host(host))}:{config.http.port}/")]
    for name, camera in config.cameras.items():
        addresses = {
            **get_stream_urls(name, camera, rtsp.get_advertised_host(host), rtsp.port),
            "ONVIF": get_onvif_url(camera, rtsp, host),
        }
        rows += [(f"{name}, {label}", url) for label, url in addresses.items() if url]
    width = max(len(label) for label, _ in rows)
    print("\n".join(f"{label:{width}}  {url}" for label, url in rows), flush=True)


def run_service(source: ConfigSource, state_directory: Path | None = None) -> None:
    from undome.runtime.reload import ConfigWatcher
    from undome.serving import run_service

    watcher = ConfigWatcher(source)

    def handle_ready(service: Service) -> None:
        watcher.start(service)
        _print_addresses(service.config)
        if service.credentials and service.credentials.generated:
            print("These need the generated password, which `undome urls` shows when given the same arguments.")
        print("Ctrl-C stops undome.", flush=True)

    with suppress(KeyboardInterrupt):
        run_service(source.load(), handle_ready, state_directory=state_directory, config_file=source.resolved_file)


def serve(
    target: Target = None,
    host: Host = None,
    rtsp_port: RtspPort = None,
    http_port: HttpPort = None,
    backend: Annotated[BackendName | None, typer.Option(help="What runs the model. auto unless set.")] = None,
    model: ModelOption = None,
) -> None:
    """Clean cameras live, and pictures over HTTP."""
    hide_command_line("serve")
    run_service(
        create_config_source(target, host, rtsp_port, http_port, backend=backend, model=model and model.absolute())
    )


def urls(target: Target = None, host: Host = None, rtsp_port: RtspPort = None, http_port: HttpPort = None) -> None:
    """Show each stream's address, and the generated passwords. Give it what `serve` gets."""
    hide_command_line("urls")
    from undome.config.access import read_stored_password, resolve_admin_credentials, resolve_credentials

    config = create_config_source(target, host, rtsp_port, http_port).load()
    _print_addresses(config)
    if admin := resolve_admin_credentials(
        config
    ):  # printed first, so that the output ends with the recorders' password
        displayed_password = admin.password if admin.generated else "(the one that you set)"
        print(f"The admin password, for changing settings and not for recorders: {displayed_password}")
    login = resolve_credentials(config)
    if login:
        print(
            f"Username: {login.username}\nPassword: {login.password if login.generated else '(the one that you set)'}"
        )
    elif password := read_stored_password():
        print(f"On loopback these need no password. Beyond it:\nUsername: {config.auth.username}\nPassword: {password}")
