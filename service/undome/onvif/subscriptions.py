"""Recorders' pull points and their event queues."""

import asyncio
import re
import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import ClassVar

from lxml import etree

from undome.onvif.elements import Element, find_element, find_elements, find_text, parse_xml

MAX_SUBSCRIPTIONS = 16
MAX_QUEUED_EVENTS = 256  # the oldest events are dropped first
MAX_PROPERTIES = MAX_QUEUED_EVENTS - 1
MAX_EVENT_BYTES = 16 << 10
TOPIC_DIALECT = "http://www.onvif.org/ver10/tev/topicExpression/ConcreteSet"
MESSAGE_PATH = "wsnt:Message/tt:Message"


def _split_topic(topic: str) -> list[str]:
    """Strips the prefixes, on which recorders and cameras often disagree."""
    return [segment.rpartition(":")[2] for segment in topic.strip().split("/")]


def matches_topic(expression: str, topic: str) -> bool:
    """ONVIF's ConcreteSet dialect: topics separated by `|`. A topic that ends in `//.` includes its subtopics."""
    segments = _split_topic(topic)
    for alternative in expression.split("|"):
        root, has_subtopics = re.subn(r"//[.*]$", "", alternative.strip())
        patterns = _split_topic(root)
        compared = segments[: len(patterns)] if has_subtopics else segments
        if len(patterns) == len(compared) and all(
            pattern in ("*", "", segment) for pattern, segment in zip(patterns, compared, strict=True)
        ):
            return True
    return False


@dataclass
class Subscription:
    total_pending_pull_count: ClassVar[int] = 0  # across all devices. Each holds one server connection
    topics: str  # empty matches every topic
    lifetime_s: float
    used_at_s: float = field(default_factory=time.monotonic)
    expires_s: float = 0
    pending_pull_count: int = 0
    queue: deque[bytes] = field(default_factory=lambda: deque(maxlen=MAX_QUEUED_EVENTS))
    _wakeup: asyncio.Event = field(default_factory=asyncio.Event)

    def extend_lifetime(self, lifetime_s: float | None = None) -> None:
        self.lifetime_s = lifetime_s or self.lifetime_s
        self.used_at_s = time.monotonic()
        self.expires_s = self.used_at_s + self.lifetime_s

    def enqueue_event(self, topic: str, event: bytes) -> None:
        if not self.topics or matches_topic(self.topics, topic):
            self.queue.append(event)
            self.wake_waiter()

    def wake_waiter(self) -> None:
        self._wakeup.set()
        self._wakeup = asyncio.Event()

    async def wait_for_event(self, timeout_s: float) -> None:
        """Waits for an event, or for the next pull, which supersedes this one."""
        self.wake_waiter()
        self.pending_pull_count += 1
        Subscription.total_pending_pull_count += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    if not self.queue:
                        await self._wakeup.wait()
        finally:
            self.pending_pull_count -= 1
            Subscription.total_pending_pull_count -= 1
            self.extend_lifetime()

    def dequeue_events(self, limit: int) -> list[Element]:
        return [parse_xml(self.queue.popleft()) for _ in range(min(limit, len(self.queue)))]


class Subscriptions:
    """One device's subscriptions. Stores the state of each property, such as motion, for later subscribers."""

    def __init__(self) -> None:
        self._by_token: dict[str, Subscription] = {}
        self._properties: dict[tuple[str, ...], bytes] = {}  # by topic, source and key

    def __bool__(self) -> bool:
        return bool(self._by_token)

    def get_subscription(self, token: str) -> Subscription | None:
        self.drop_expired()
        return self._by_token.get(token)

    def create_subscription(self, topics: str, lifetime_s: float) -> str:
        """Recorders abandon subscriptions when they restart, so at the limit the least used one is evicted."""
        if len(self._by_token) >= MAX_SUBSCRIPTIONS:
            self.remove_subscription(
                min(self._by_token.items(), key=lambda item: (item[1].pending_pull_count, item[1].used_at_s))[0]
            )
        token = secrets.token_hex(8)
        subscription = self._by_token[token] = Subscription(topics, lifetime_s)
        subscription.extend_lifetime()
        self.replay_properties(subscription)
        return token

    def remove_subscription(self, token: str) -> None:
        self._by_token.pop(token).wake_waiter()

    def drop_expired(self) -> None:
        for token, subscription in list(self._by_token.items()):
            if not subscription.pending_pull_count and subscription.expires_s < time.monotonic():
                self.remove_subscription(token)

    def close(self) -> None:
        for token in list(self._by_token):
            self.remove_subscription(token)

    def replay_properties(self, subscription: Subscription) -> None:
        for (topic, *_), event in self._properties.items():
            subscription.enqueue_event(topic, event)

    def clear_properties(self, should_clear: Callable[[str], bool]) -> None:
        self._properties = {key: event for key, event in self._properties.items() if not should_clear(key[0])}

    def publish_event(self, notification: Element) -> None:
        topic = find_text(notification, "wsnt:Topic")
        event = etree.tostring(notification)
        if len(event) > MAX_EVENT_BYTES:
            return
        self._store_property(topic, deepcopy(notification))
        for subscription in self._by_token.values():
            subscription.enqueue_event(topic, event)

    def _store_property(self, topic: str, notification: Element) -> None:
        message = find_element(notification, MESSAGE_PATH)
        if message is None or not (operation := message.get("PropertyOperation")):
            return
        items = find_elements(message, "tt:Source/tt:SimpleItem") + find_elements(message, "tt:Key/tt:SimpleItem")
        key = topic, *(f"{item.get('Name')}={item.get('Value')}" for item in items)
        if operation == "Deleted":
            self._properties.pop(key, None)
        elif key in self._properties or len(self._properties) < MAX_PROPERTIES:
            message.set("PropertyOperation", "Initialized")
            self._properties[key] = etree.tostring(notification)
