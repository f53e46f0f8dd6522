"""SOAP 1.2 envelopes and faults."""

from http import HTTPStatus
from typing import NamedTuple

from lxml import etree

from undome.onvif import elements
from undome.onvif.elements import (
    NAMESPACES,
    Content,
    Element,
    InvalidXmlError,
    build_element,
    find_element,
    to_lxml_tag,
)

MEDIA_TYPE = "application/soap+xml; charset=utf-8"
XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_SUBSCRIPTION_MANAGER = "http://docs.oasis-open.org/wsn/bw-2/SubscriptionManager"
# Only events use WS-Addressing. An action is a port type, then the operation, then `Request` or `Response`.
EVENT_PORT_TYPES = {
    "tev:GetServiceCapabilities": f"{NAMESPACES['tev']}/EventPortType",
    "tev:GetEventProperties": f"{NAMESPACES['tev']}/EventPortType",
    "tev:CreatePullPointSubscription": f"{NAMESPACES['tev']}/EventPortType",
    "tev:PullMessages": f"{NAMESPACES['tev']}/PullPointSubscription",
    "tev:SetSynchronizationPoint": f"{NAMESPACES['tev']}/PullPointSubscription",
    "wsnt:Renew": _SUBSCRIPTION_MANAGER,
    "wsnt:Unsubscribe": _SUBSCRIPTION_MANAGER,
}


class FaultError(Exception):
    """`reason` is sent to the client. `codes` are ordered from general to specific."""

    def __init__(self, reason: str, *codes: str, status: int | None = None, challenge: str | None = None) -> None:
        super().__init__(reason)
        self.codes = codes
        self.challenge = challenge
        self.status = status or (HTTPStatus.BAD_REQUEST if codes[0] == "s:Sender" else HTTPStatus.INTERNAL_SERVER_ERROR)

    def build_element(self) -> Element:
        subcode = None
        for code in reversed(self.codes[1:]):
            subcode = build_element("s:Subcode", build_element("s:Value", code), subcode)
        reason = build_element("s:Text", str(self))
        reason.set(XML_LANGUAGE, "en")
        code_element = build_element("s:Code", build_element("s:Value", self.codes[0]), subcode)
        return build_element("s:Fault", code_element, build_element("s:Reason", reason))


def create_argument_fault(reason: str, *codes: str) -> FaultError:
    return FaultError(reason, "s:Sender", "ter:InvalidArgVal", *codes)


def create_action_fault(reason: str, *codes: str) -> FaultError:
    return FaultError(reason, "s:Receiver", "ter:Action", *codes)


def create_unsupported_fault(reason: str, *codes: str) -> FaultError:
    return FaultError(reason, "s:Receiver", "ter:ActionNotSupported", *codes)


class Message(NamedTuple):
    header: Element
    content: Element  # the operation, its response, or a fault


def parse_message(data: bytes) -> Message:
    try:
        root = elements.parse_xml(data)
    except InvalidXmlError as error:
        raise FaultError(f"The message {error}.", "s:Sender", "ter:WellFormed") from None
    if root.tag != to_lxml_tag("s:Envelope"):
        raise FaultError("ONVIF requires a SOAP 1.2 envelope.", "s:VersionMismatch")
    if (content := find_element(root, "s:Body/*")) is None:
        raise FaultError("The message's body is empty.", "s:Sender", "ter:MissingAttr")
    header = find_element(root, "s:Header")
    return Message(build_element("s:Header") if header is None else header, content)


def build_envelope(content: Element, *headers: Content) -> bytes:
    """Every prefix is declared, since topics, types and fault codes use them in text."""
    header = build_element("s:Header", headers)
    root = etree.Element(to_lxml_tag("s:Envelope"), nsmap=NAMESPACES)
    elements.append_content(root, [header if len(header) else None, build_element("s:Body", content)])
    return etree.tostring(root, xml_declaration=True, encoding="UTF-8")
