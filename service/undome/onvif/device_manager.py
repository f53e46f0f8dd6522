"""Runs a listening device for each camera that has `onvif`, and follows config changes."""

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from undome.config.schema import Camera, Listener
from undome.errors import UndomeError
from undome.onvif.app import OnvifApp
from undome.onvif.device import Device
from undome.onvif.discovery import Discovery
from undome.onvif.identity import Identity, load_or_create_seed
from undome.runtime import ports
from undome.runtime.service import Service
from undome.web.server import BoundedServer

log = logging.getLogger(__name__)

UPDATE_INTERVAL_S = 0.25
INTERFACE_SCAN_INTERVAL_S = 5.0


class ActiveListener(NamedTuple):
    listener: Listener
    stop: Callable[[], Awaitable[None]]


class DeviceManager:
    """All devices share one server, separate from the dashboard's, so that its limits apply to their total."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._server = BoundedServer(OnvifApp(service.credentials))
        self._discovery = Discovery()
        self._seed: uuid.UUID | None = None
        self._devices: dict[str, Device] = {}
        self._active_listeners: dict[str, ActiveListener] = {}
        self._announced: dict[Identity, Listener] = {}
        self._announce_at_s = 0.0

    async def run(self, stop_event: threading.Event) -> None:
        server_task = asyncio.create_task(self._server.serve())
        while not (self._server.started or server_task.done()):
            await asyncio.sleep(0)
        while not stop_event.is_set():
            try:
                await self._reconcile_devices(self._service.config.cameras)
            except Exception:  # no error may stop the devices from following the config
                log.exception("the ONVIF devices could not be updated")
            await asyncio.sleep(UPDATE_INTERVAL_S)
        await self._reconcile_devices({})
        self._server.should_exit = True
        await server_task

    async def _reconcile_devices(self, cameras: dict[str, Camera]) -> None:
        rtsp = self._service.config.rtsp
        listeners = {name: camera.onvif.resolve_listener(rtsp) for name, camera in cameras.items() if camera.onvif}
        # Stop stale listeners before starting new ones, since two cameras may have swapped ports.
        stale_names = [
            name for name, active in self._active_listeners.items() if active.listener != listeners.get(name)
        ]
        await asyncio.gather(*(self._active_listeners.pop(name).stop() for name in stale_names))
        await asyncio.gather(*(self._devices.pop(name).close() for name in self._devices.keys() - listeners.keys()))
        problems = await asyncio.gather(
            *(self._reconcile_device(name, cameras[name], listeners[name]) for name in listeners)
        )
        self._report_problems(dict(zip(listeners, problems, strict=True)))
        announced = {self._devices[name].identity: active.listener for name, active in self._active_listeners.items()}
        if announced != self._announced or time.monotonic() > self._announce_at_s:
            self._announced = announced
            self._announce_at_s = time.monotonic() + INTERFACE_SCAN_INTERVAL_S
            self._discovery.announce_devices(announced)

    async def _reconcile_device(self, name: str, camera: Camera, listener: Listener) -> str | None:
        """Starts or updates the device. Returns its problem, if any."""
        service = self._service
        try:
            if not listener.is_loopback and (service.credentials is None or service.config.rtsp.is_loopback):
                advice = "Set rtsp.host too, and restart undome."
                reason = f"cameras.{name}.onvif.host is {listener.host}, but the streams listen on loopback only."
                raise UndomeError(f"{reason} {advice}")
            if listener.port == service.config.rtsp.port:  # unbound while MediaMTX starts or restarts
                raise UndomeError(f"cameras.{name}.onvif.port {listener.port} equals rtsp.port. Choose another port.")
            if name not in self._devices:
                self._seed = self._seed or load_or_create_seed(service.state_directory)
                self._devices[name] = Device(service, Identity(name, self._seed), camera)
            await self._devices[name].apply_config(camera)
            if name not in self._active_listeners:
                socket = ports.open_listener(listener, f"cameras.{name}.onvif.port or .host")
                self._active_listeners[name] = ActiveListener(
                    listener, self._server.add_listener(socket, device=self._devices[name])
                )
        except UndomeError as error:
            return str(error)
        return self._devices[name].problem

    def _report_problems(self, problems: dict[str, str | None]) -> None:
        reported_problems = self._service.onvif_problems
        for name in reported_problems.keys() | problems.keys():
            if not (problem := problems.get(name)):
                reported_problems.pop(name, None)
            elif reported_problems.get(name) != (problem := f"ONVIF: {problem}"):
                reported_problems[name] = problem
                log.warning("%s: %s", name, problem)
