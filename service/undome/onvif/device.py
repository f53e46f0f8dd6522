"""One camera's ONVIF device: its stream formats, its link to the real camera and its subscriptions."""

import asyncio
import time
from functools import partial

from undome.config.schema import Camera
from undome.onvif import glare
from undome.onvif.camera.client import CameraLogin
from undome.onvif.camera.description import CameraDescription
from undome.onvif.camera.events import EventForwarder
from undome.onvif.camera.link import CameraLink
from undome.onvif.identity import Identity
from undome.onvif.motion import MotionTracker
from undome.onvif.names import PROFILE_STREAMS
from undome.onvif.subscriptions import Subscriptions
from undome.relay.spec import StreamFormat
from undome.runtime.jobs import list_streams
from undome.runtime.overrides import get_storage_key
from undome.runtime.process_names import get_relay_name
from undome.runtime.service import Service

FORMAT_TIMEOUT_S = 6.0
FORMAT_POLL_S = 0.1


class Device:
    def __init__(self, service: Service, identity: Identity, camera: Camera) -> None:
        self.service = service
        self.identity = identity
        self.camera = camera
        self.name = identity.name
        self.link: CameraLink | None = None
        self.subscriptions = Subscriptions()
        self.motion = MotionTracker(partial(service.announce_motion, self.name))
        self._event_forwarder: EventForwarder | None = None
        self._formats: dict[str, StreamFormat] = {}  # cached across relay restarts
        self._has_glare: bool | None = None

    @property
    def problem(self) -> str | None:
        return next(
            (component.problem for component in (self.link, self._event_forwarder) if component and component.problem),
            None,
        )

    async def apply_config(self, camera: Camera) -> None:
        """The link is reused unless its settings change, so that unrelated edits do not retry a rejected password."""
        self.camera = camera
        source = camera.source
        url = camera.onvif and camera.onvif.camera
        settings = (CameraLogin(url, source.username, source.password), source.path) if url else None
        if settings != (self.link and self.link.settings):
            await self._close_link()
            self.link = CameraLink(self.name, *settings) if settings else None
        self.subscriptions.drop_expired()
        if self.subscriptions:
            self.update_events()
        else:
            await self._stop_events()
        self.refresh_formats()

    def update_events(self) -> None:
        has_glare = self.service.history.get_open_episode(get_storage_key(self.name, self.camera)) is not None
        if has_glare != self._has_glare:
            self.subscriptions.publish_event(glare.build_notification(has_glare, is_first=self._has_glare is None))
            self._has_glare = has_glare
        if self.link and not self._event_forwarder:
            self._event_forwarder = EventForwarder(self.link, self.subscriptions)

    async def _stop_events(self) -> None:
        event_forwarder = self._event_forwarder
        self._event_forwarder = None
        if event_forwarder:
            await event_forwarder.close()

    async def _close_link(self) -> None:
        link = self.link
        self.link = None
        await self._stop_events()
        if link:
            await link.close()

    async def close(self) -> None:
        self.subscriptions.close()
        await self._close_link()

    async def get_camera_description(self) -> CameraDescription | None:
        return await self.link.get_description() if self.link else None

    @property
    def profiles(self) -> dict[str, str]:
        """Maps each profile token to its stream."""
        return {token: stream for token, stream in PROFILE_STREAMS.items() if stream in list_streams(self.camera)}

    def refresh_formats(self) -> dict[str, StreamFormat]:
        """Keyed by profile token."""
        if report := self.service.supervisor.get_report(get_relay_name(self.name)):
            self._formats |= report.formats
        return {token: self._formats[stream] for token, stream in self.profiles.items() if stream in self._formats}

    async def wait_for_formats(self) -> dict[str, StreamFormat]:
        """Waits up to `FORMAT_TIMEOUT_S` for starting streams. Recorders store formats, so none is guessed."""
        deadline_s = time.monotonic() + FORMAT_TIMEOUT_S
        while len(formats := self.refresh_formats()) < len(self.profiles) and time.monotonic() < deadline_s:
            await asyncio.sleep(FORMAT_POLL_S)
        return formats
