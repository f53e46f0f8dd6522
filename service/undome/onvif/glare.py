"""undome's own event, published when a glare episode starts or ends."""

from datetime import UTC, datetime

from undome.onvif.elements import Element, build_element, build_fields, build_tt_fields, find_element
from undome.onvif.names import VIDEO_SOURCE
from undome.onvif.subscriptions import TOPIC_DIALECT

PARENT_TOPIC = "tns1:VideoSource"
SUBTOPIC = "undome:Glare"
TOPIC = f"{PARENT_TOPIC}/{SUBTOPIC}"


def build_notification(has_glare: bool, is_first: bool) -> Element:
    items = build_tt_fields(
        Source=build_element("tt:SimpleItem", Name="Source", Value=VIDEO_SOURCE),
        Data=build_element("tt:SimpleItem", Name="State", Value=has_glare),
    )
    operation = "Initialized" if is_first else "Changed"
    message = build_element("tt:Message", items, UtcTime=datetime.now(UTC), PropertyOperation=operation)
    topic = build_element("wsnt:Topic", TOPIC, Dialect=TOPIC_DIALECT)
    return build_element("wsnt:NotificationMessage", topic, build_fields("wsnt", Message=message))


def add_topic(topic_set: Element) -> None:
    items = build_tt_fields(
        Source=build_element("tt:SimpleItemDescription", Name="Source", Type="tt:ReferenceToken"),
        Data=build_element("tt:SimpleItemDescription", Name="State", Type="xs:boolean"),
    )
    if (parent := find_element(topic_set, PARENT_TOPIC)) is None:
        topic_set.append(parent := build_element(PARENT_TOPIC))
    parent.append(
        build_element(SUBTOPIC, build_element("tt:MessageDescription", items, IsProperty=True), **{"wstop:topic": True})
    )
