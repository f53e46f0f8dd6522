"""Runs the service, its HTTP server and its ONVIF devices until a signal stops them."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from undome.config.schema import Config
from undome.runtime import ports
from undome.runtime.jobs import DEFAULT_TIMEOUTS, Timeouts
from undome.runtime.service import Service

ONVIF_POLL_INTERVAL_S = 0.5


@contextmanager
def _run_onvif_devices(service: Service) -> Iterator[None]:
    """Runs them in a separate thread. Their libraries are imported only once a camera has the `onvif` setting."""
    stop_event = threading.Event()

    def run_device_manager() -> None:
        while not any(camera.onvif for camera in service.config.cameras.values()):
            if stop_event.wait(ONVIF_POLL_INTERVAL_S):
                return
        from undome.onvif.device_manager import DeviceManager

        asyncio.run(DeviceManager(service).run(stop_event))

    thread = threading.Thread(target=run_device_manager, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def run_service(
    config: Config,
    on_ready: Callable[[Service], None],
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
    state_directory: Path | None = None,
    config_file: Path | None = None,
) -> None:
    with (
        ports.open_listener(config.http, "http.port or .host") as listener,
        Service(config, timeouts, state_directory, config_file) as service,
    ):
        # Imported late, so that the cameras' processes start first.
        from undome.web.app import create_app
        from undome.web.server import BoundedServer

        server = BoundedServer(create_app(service))
        with _run_onvif_devices(service):
            service.wait_until_ready()
            on_ready(service)
            server.run([listener])
