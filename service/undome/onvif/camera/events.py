"""Forwards events to every recorder from a single pull point on the real camera, since cameras allow only a few."""

import asyncio
import time
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime

from undome.onvif import glare, soap
from undome.onvif.camera.client import CameraFaultError, Endpoint
from undome.onvif.camera.description import CameraDescription
from undome.onvif.camera.link import CameraLink, repeat_forever
from undome.onvif.elements import (
    Element,
    build_element,
    build_fields,
    find_element,
    find_elements,
    find_text,
    format_value,
    parse_epoch_s,
    to_lxml_tag,
)
from undome.onvif.names import MAIN_PROFILE, VIDEO_SOURCE, VIDEO_SOURCE_CONFIGURATION
from undome.onvif.soap import FaultError
from undome.onvif.subscriptions import MESSAGE_PATH, Subscriptions

LIFETIME_S = 60
RENEW_INTERVAL_S = 30
PULL_TIMEOUT_S = 8
PULL_LIMIT = 100
# Some cameras respond to a pull immediately, with or without events.
MIN_PULL_PERIOD_S = 0.05
MIN_EMPTY_PULL_PERIOD_S = 0.5
UNSUBSCRIBE_TIMEOUT_S = 1.0
# The first key that occurs in an item's name determines which of undome's tokens replaces its value.
SOURCE_ITEMS = {
    "videosourceconfiguration": VIDEO_SOURCE_CONFIGURATION,
    "profile": MAIN_PROFILE,
    "videosource": VIDEO_SOURCE,
}


def translate_message(message: Element, description: CameraDescription, clock_offset_s: float) -> bool:
    """Rewrites `message` to undome's tokens and clock. True if it concerns this video source or the whole camera."""
    for item in find_elements(message, "tt:Source/tt:SimpleItem"):
        name = item.get("Name", "").lower()
        value = item.get("Value")
        public_token = (
            VIDEO_SOURCE if name == "source" else next((SOURCE_ITEMS[key] for key in SOURCE_ITEMS if key in name), "")
        )
        if public_token and value in description.foreign_tokens:
            return False
        if public_token and value in description.source_tokens:
            item.set("Value", public_token)
    if clock_offset_s and (sent_s := parse_epoch_s(message.get("UtcTime", ""))) is not None:
        with suppress(ValueError, OverflowError):
            message.set("UtcTime", format_value(datetime.fromtimestamp(sent_s - clock_offset_s, UTC)))
    return True


class EventForwarder:
    """Resubscribes after a fault, so that recorders' subscriptions survive a camera restart."""

    def __init__(self, link: CameraLink, subscriptions: Subscriptions) -> None:
        self.problem: str | None = None
        self._link = link
        self._subscriptions = subscriptions
        self._pull_point: Endpoint | None = None
        self._forward_task = asyncio.create_task(repeat_forever(self._forward_events))

    async def close(self) -> None:
        self._forward_task.cancel()
        await asyncio.wait([self._forward_task])
        await self._release_pull_point()

    async def _forward_events(self) -> None:
        description = await self._link.get_description()
        if description is None or "tev" not in description.endpoints:
            return
        has_pulled = False
        try:
            pull_point = self._pull_point = await self._create_pull_point(description.endpoints["tev"])
            renew_at_s = time.monotonic() + RENEW_INTERVAL_S
            while True:
                await self._pull_events(pull_point, description)
                has_pulled = True
                self.problem = None
                if time.monotonic() > renew_at_s:
                    renew_at_s = time.monotonic() + RENEW_INTERVAL_S
                    renewal = build_element("wsnt:Renew", build_fields("wsnt", TerminationTime=f"PT{LIFETIME_S}S"))
                    with suppress(CameraFaultError):  # some cameras renew implicitly on each pull
                        await self._link.client.call_operation(pull_point, renewal)
        except FaultError as fault:
            self.problem = None if has_pulled else f"cannot receive events from the camera. {fault}"
            await self._release_pull_point()

    async def _create_pull_point(self, service: Endpoint) -> Endpoint:
        request = build_element(
            "tev:CreatePullPointSubscription", build_fields("tev", InitialTerminationTime=f"PT{LIFETIME_S}S")
        )
        response = await self._link.client.call_operation(service, request)
        if not (
            endpoint := self._link.client.parse_endpoint(find_text(response, "tev:SubscriptionReference/{*}Address"))
        ):
            raise soap.create_action_fault("Its response contains no pull point address.")
        parameters = list(map(deepcopy, find_elements(response, "tev:SubscriptionReference/{*}ReferenceParameters/*")))
        for parameter in parameters:
            parameter.set(to_lxml_tag("wsa:IsReferenceParameter"), "true")
        return endpoint._replace(parameters=parameters)

    async def _release_pull_point(self) -> None:
        self._subscriptions.clear_properties(lambda topic: topic != glare.TOPIC)
        pull_point = self._pull_point
        self._pull_point = None
        with suppress(FaultError, TimeoutError):
            async with asyncio.timeout(UNSUBSCRIBE_TIMEOUT_S):
                if pull_point:
                    await self._link.client.call_operation(pull_point, build_element("wsnt:Unsubscribe"))

    async def _pull_events(self, pull_point: Endpoint, description: CameraDescription) -> None:
        client = self._link.client
        started_s = time.monotonic()
        request = build_element(
            "tev:PullMessages", build_fields("tev", Timeout=f"PT{PULL_TIMEOUT_S}S", MessageLimit=PULL_LIMIT)
        )
        notifications = find_elements(
            await client.call_operation(pull_point, request, PULL_TIMEOUT_S), "wsnt:NotificationMessage"
        )
        redactor = self._link.redactor
        for notification in notifications:
            # Copy only the topic and the message: the other children contain the camera's addresses.
            topic = find_element(notification, "wsnt:Topic")
            message = find_element(notification, MESSAGE_PATH)
            if (
                topic is not None
                and message is not None
                and translate_message(message, description, client.clock_offset_s)
            ):
                content = redactor.redact_element(topic), build_fields("wsnt", Message=redactor.redact_element(message))
                self._subscriptions.publish_event(build_element("wsnt:NotificationMessage", content))
        period_s = MIN_PULL_PERIOD_S if notifications else MIN_EMPTY_PULL_PERIOD_S
        await asyncio.sleep(started_s + period_s - time.monotonic())
