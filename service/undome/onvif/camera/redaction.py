"""Copies the camera's XML for a client, with the camera's address and password redacted."""

import re
from collections.abc import Iterable

from lxml import etree

from undome.logs import redact_secrets
from undome.onvif.elements import NAMESPACES, PREFIXES, Element, to_lxml_tag

_PREFIX = re.compile(r"([A-Za-z_][\w.-]*):")
_NUMBER = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?")
_XSI = "{http://www.w3.org/2001/XMLSchema-instance}"
REDACTED = "***"


class Redactor:
    def __init__(self, hosts: Iterable[str]) -> None:
        """A single-label host name is redacted only inside a URL, since a preset may have the same name."""
        names = [host for host in hosts if host]
        anywhere_pattern = "|".join(re.escape(host) for host in names if set(host) & set(".:")) or "(?!)"
        url_host_pattern = "|".join(map(re.escape, names))
        self._address_pattern = re.compile(
            rf"\b\w{{1,16}}://(?:[^\s/]*@)?\[?(?:{url_host_pattern})(?![\w.-])\S*|(?<![\w.])(?:{anywhere_pattern})(?!\w|\.\w)",
            re.IGNORECASE,
        )

    def _redact_text(self, value: str) -> str:
        # Numbers are exempt: a numeric password may occur in a coordinate by chance.
        return value if _NUMBER.fullmatch(value) else redact_secrets(self._address_pattern.sub(REDACTED, value))

    def _has_secret(self, name: str) -> bool:
        return name.startswith("{") and name[1:].partition("}")[0] not in PREFIXES and self._redact_text(name) != name

    def redact_element(self, original: Element, name: str | None = None) -> Element:
        """Prefixes in topics and types are mapped to undome's prefixes, or are declared where they are used."""
        declarations: dict[str, str] = {}

        def map_prefix(match: re.Match[str]) -> str:
            namespace = original.nsmap.get(match[1], "")
            if namespace and namespace not in PREFIXES and match[1] not in NAMESPACES:
                declarations[match[1]] = self._redact_text(namespace).replace(REDACTED, "urn:hidden")
            return f"{PREFIXES.get(namespace, match[1])}:"

        attributes = {
            key: self._redact_text(_PREFIX.sub(map_prefix, value) if key == "Type" else value)
            for key, value in original.attrib.items()
            if not key.startswith(_XSI) and not self._has_secret(key)
        }
        content = (original.text or "").strip()
        content = self._redact_text(
            _PREFIX.sub(map_prefix, content) if original.tag == to_lxml_tag("wsnt:Topic") else content
        )
        namespace = etree.QName(original).namespace
        if namespace and namespace not in PREFIXES and original.prefix and original.prefix not in NAMESPACES:
            declarations[original.prefix] = namespace
        copy = etree.Element(to_lxml_tag(name) if name else original.tag, attributes, declarations)
        copy.text = content or None
        copy.extend(self.redact_element(child) for child in original if not self._has_secret(str(child.tag)))
        return copy
