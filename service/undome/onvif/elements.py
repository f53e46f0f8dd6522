"""Builds and reads XML, with names in the form `prefix:Name`."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from lxml import etree
from pydantic import TypeAdapter, ValidationError

type Element = etree._Element
type Content = Element | str | float | datetime | Iterable[Content] | None

_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"
NAMESPACES = {
    "s": "http://www.w3.org/2003/05/soap-envelope",
    "xs": "http://www.w3.org/2001/XMLSchema",
    "wsa": "http://www.w3.org/2005/08/addressing",
    "wsse": f"{_WSS}-wssecurity-secext-1.0.xsd",
    "wsu": f"{_WSS}-wssecurity-utility-1.0.xsd",
    "wsnt": "http://docs.oasis-open.org/wsn/b-2",
    "wstop": "http://docs.oasis-open.org/wsn/t-1",
    "a": "http://schemas.xmlsoap.org/ws/2004/08/addressing",
    "d": "http://schemas.xmlsoap.org/ws/2005/04/discovery",
    "dn": "http://www.onvif.org/ver10/network/wsdl",
    "tt": "http://www.onvif.org/ver10/schema",
    "ter": "http://www.onvif.org/ver10/error",
    "tns1": "http://www.onvif.org/ver10/topics",
    "tds": "http://www.onvif.org/ver10/device/wsdl",
    "trt": "http://www.onvif.org/ver10/media/wsdl",
    "tr2": "http://www.onvif.org/ver20/media/wsdl",
    "tev": "http://www.onvif.org/ver10/events/wsdl",
    "tptz": "http://www.onvif.org/ver20/ptz/wsdl",
    "timg": "http://www.onvif.org/ver20/imaging/wsdl",
    "undome": "urn:undome:topics",
}
PREFIXES = {namespace: prefix for prefix, namespace in NAMESPACES.items()}
_DURATION_ADAPTER = TypeAdapter(timedelta)
_DATETIME_ADAPTER = TypeAdapter(datetime)


class InvalidXmlError(Exception):
    pass


def to_lxml_tag(name: str) -> str:
    """Converts `prefix:Name` to lxml's `{namespace}Name` notation."""
    prefix, _, local = name.rpartition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}" if prefix else local


def get_qualified_name(element: Element) -> str:
    """Returns `prefix:Name`, or only the local name if the namespace is not in `NAMESPACES`."""
    prefix = PREFIXES.get(etree.QName(element).namespace or "")
    return f"{prefix}:{get_local_name(element)}" if prefix else get_local_name(element)


def get_local_name(element: Element) -> str:
    return etree.QName(element).localname


def format_value(value: str | float | datetime) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    return str(value).lower() if isinstance(value, bool) else str(value)


def append_content(parent: Element, content: Content) -> Element:
    if isinstance(content, etree._Element):
        parent.append(content)
    elif isinstance(content, str | int | float | datetime):
        parent.text = format_value(content)
    else:
        for child in content or ():
            append_content(parent, child)
    return parent


def build_element(name: str, /, *content: Content, **attributes: str | float | datetime) -> Element:
    values = {to_lxml_tag(key): format_value(value) for key, value in attributes.items()}
    return append_content(etree.Element(to_lxml_tag(name), values), content)


def build_fields(prefix: str, /, **values: Content) -> list[Element]:
    """One element for each value that is not None, in order."""
    return [build_element(f"{prefix}:{name}", value) for name, value in values.items() if value is not None]


def build_tt_fields(**values: Content) -> list[Element]:
    """Fields in ONVIF's schema namespace, whose prefix is `tt`."""
    return build_fields("tt", **values)


def find_element(parent: Element, path: str) -> Element | None:
    return parent.find(path, NAMESPACES)


def find_elements(parent: Element, path: str) -> list[Element]:
    return parent.findall(path, NAMESPACES)


def find_text(parent: Element, path: str) -> str:
    """Empty if there is no such element."""
    return parent.findtext(path, "", NAMESPACES).strip()


def parse_duration_s(value: str) -> float | None:
    try:
        return _DURATION_ADAPTER.validate_python(value).total_seconds() if value.startswith("P") else None
    except ValidationError:
        return None


def parse_epoch_s(value: str) -> float | None:
    """A time without a zone is interpreted as UTC."""
    try:
        timestamp = _DATETIME_ADAPTER.validate_python(value)
    except ValidationError:
        return None
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()


def parse_xml(data: bytes) -> Element:
    """The caller limits the size of `data`. SOAP forbids a DOCTYPE, and without one there are no entities."""
    parser = etree.XMLParser(
        resolve_entities=False, load_dtd=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError:
        raise InvalidXmlError("is not well-formed XML") from None
    if root.getroottree().docinfo.doctype:
        raise InvalidXmlError("has a DOCTYPE, which SOAP forbids")
    return root
