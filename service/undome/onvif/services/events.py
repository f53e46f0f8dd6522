"""The Event service, with pull points only. Push delivery would make undome call a client-supplied address."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from undome.onvif import glare, soap
from undome.onvif.camera.client import CameraFaultError
from undome.onvif.elements import (
    Content,
    Element,
    build_element,
    build_fields,
    find_element,
    find_elements,
    parse_duration_s,
    parse_epoch_s,
)
from undome.onvif.names import SUBSCRIPTION_PATH
from undome.onvif.services.call import Call, OperationRegistry
from undome.onvif.subscriptions import MAX_QUEUED_EVENTS, MAX_SUBSCRIPTIONS, TOPIC_DIALECT, Subscription

operations = OperationRegistry("tev")
DEFAULT_LIFETIME_S = 60.0
MAX_LIFETIME_S = 3600.0
MAX_PULL_TIMEOUT_S = 60.0
OVERLOAD_PULL_TIMEOUT_S = 1.0
MAX_FILTER_LENGTH = 4096
SUPPORT = {
    "WSSubscriptionPolicySupport": False,
    "WSPullPointSupport": True,
    "WSPausableSubscriptionManagerInterfaceSupport": False,
}


def build_capabilities() -> Element:
    return build_element("tev:Capabilities", **SUPPORT, MaxNotificationProducers=0, MaxPullPoints=MAX_SUBSCRIPTIONS)


operations.register_static(build_capabilities, "GetServiceCapabilities")


def _parse_lifetime_s(termination: str) -> float:
    """`termination` is a duration or a time. A past time means that the recorder's clock is behind."""
    if not termination:
        return DEFAULT_LIFETIME_S
    if (lifetime_s := parse_duration_s(termination)) is None:
        if (end_s := parse_epoch_s(termination)) is None:
            raise soap.create_argument_fault(
                f"The termination time {termination[:64]!r} is neither a duration nor a time."
            )
        lifetime_s = end_s - time.time()
    return min(lifetime_s, MAX_LIFETIME_S) if lifetime_s > 0 else DEFAULT_LIFETIME_S


def _get_validity_period(lifetime_s: float) -> tuple[datetime, datetime]:
    now = datetime.now(UTC)
    return now, now + timedelta(seconds=lifetime_s)


def _get_subscription_token(call: Call) -> str:
    return call.request.scope["path"].rpartition(SUBSCRIPTION_PATH)[2]


def _require_subscription(call: Call) -> Subscription:
    if (subscription := call.device.subscriptions.get_subscription(_get_subscription_token(call))) is None:
        raise soap.create_argument_fault(
            "The subscription is unknown or has expired. Create a new one.", "ter:ResourceUnknown"
        )
    return subscription


@operations("GetEventProperties")
async def _get_event_properties(call: Call) -> Content:
    topics = None
    description = await call.device.get_camera_description()
    link = call.device.link
    if link and description and "tev" in description.endpoints:
        with suppress(CameraFaultError):
            topics = find_element(
                await link.forward_operation(build_element("tev:GetEventProperties")), "wstop:TopicSet"
            )
    topics = build_element("wstop:TopicSet") if topics is None else topics
    glare.add_topic(topics)
    dialects = TOPIC_DIALECT, "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Concrete"
    return [
        build_fields("tev", TopicNamespaceLocation="http://www.onvif.org/onvif/ver10/topics/topicns.xml"),
        build_fields("wsnt", FixedTopicSet=True),
        topics,
        [build_element("wsnt:TopicExpressionDialect", dialect) for dialect in dialects],
        build_fields("tev", MessageContentFilterDialect=""),  # in ONVIF, an empty dialect means no content filter
        build_fields("tev", MessageContentSchemaLocation="http://www.onvif.org/onvif/ver10/schema/onvif.xsd"),
    ]


@operations("CreatePullPointSubscription")
async def _create_pull_point_subscription(call: Call) -> Content:
    topics = "|".join(
        (expression.text or "").strip()
        for expression in find_elements(call.operation, "tev:Filter/wsnt:TopicExpression")
    )
    if len(topics) > MAX_FILTER_LENGTH:
        raise soap.create_argument_fault(f"Filter has {len(topics)} characters, over the limit of {MAX_FILTER_LENGTH}.")
    lifetime_s = _parse_lifetime_s(call.get_argument("InitialTerminationTime"))
    call.device.update_events()
    address = call.build_url(SUBSCRIPTION_PATH + call.device.subscriptions.create_subscription(topics, lifetime_s))
    now, end = _get_validity_period(lifetime_s)
    reference = build_fields("tev", SubscriptionReference=build_fields("wsa", Address=address))
    return reference, build_fields("wsnt", CurrentTime=now, TerminationTime=end)


@operations("PullMessages")
async def _pull_messages(call: Call) -> Content:
    subscription = _require_subscription(call)
    timeout_s = parse_duration_s(call.get_argument("Timeout"))
    limit = call.get_argument("MessageLimit")
    if timeout_s is None or not (limit.isascii() and limit.isdigit() and len(limit) <= 10):
        raise soap.create_argument_fault("PullMessages requires a duration in Timeout and an integer in MessageLimit.")
    is_overloaded = Subscription.total_pending_pull_count >= call.request.state.max_connections // 2
    await subscription.wait_for_event(min(timeout_s, OVERLOAD_PULL_TIMEOUT_S if is_overloaded else MAX_PULL_TIMEOUT_S))
    # If the client has disconnected, the events stay queued for the next pull.
    events = (
        [] if await call.request.is_disconnected() else subscription.dequeue_events(int(limit) or MAX_QUEUED_EVENTS)
    )
    now, end = _get_validity_period(subscription.lifetime_s)
    return build_fields("tev", CurrentTime=now, TerminationTime=end), events


@operations("SetSynchronizationPoint")
async def _set_synchronization_point(call: Call) -> Content:
    call.device.subscriptions.replay_properties(_require_subscription(call))
    return None


@operations("wsnt:Renew")
async def _renew_subscription(call: Call) -> Content:
    _require_subscription(call).extend_lifetime(lifetime_s := _parse_lifetime_s(call.get_argument("TerminationTime")))
    now, end = _get_validity_period(lifetime_s)
    return build_fields("wsnt", TerminationTime=end, CurrentTime=now)


@operations("wsnt:Unsubscribe")
async def _remove_subscription(call: Call) -> Content:
    _require_subscription(call)
    call.device.subscriptions.remove_subscription(_get_subscription_token(call))
    return None
