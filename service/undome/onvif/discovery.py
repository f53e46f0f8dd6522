"""WS-Discovery over IPv4, by which recorders find the devices.

The `wsdiscovery` package is not used: it expands entities in received XML, and responds for only one device.
"""

import asyncio
import itertools
import logging
import socket
import struct
import time
import uuid
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface
from typing import NamedTuple

from undome.config.schema import DEVICE_PATH, Listener
from undome.onvif import soap
from undome.onvif.elements import (
    NAMESPACES,
    Content,
    Element,
    build_element,
    build_fields,
    find_text,
    get_qualified_name,
)
from undome.onvif.identity import Identity
from undome.onvif.interfaces import list_ipv4_addresses

log = logging.getLogger(__name__)

MULTICAST_GROUP = "239.255.255.250", 3702
IP_MULTICAST_ALL = 49  # missing from the `socket` module
MAX_DATAGRAM_BYTES = 8192
MAX_DATAGRAMS_PER_S = 50  # each may trigger a response from every device
TYPES = "dn:NetworkVideoTransmitter", "tds:Device"
TO_ALL = "urn:schemas-xmlsoap-org:ws:2005:04:discovery"
TO_SENDER = f"{NAMESPACES['a']}/role/anonymous"
_INSTANCE_ID = int(time.time())
_message_numbers = itertools.count(1)


class Announcement(NamedTuple):
    """A device as announced on one network interface."""

    identity: Identity
    port: int
    addresses: tuple[IPv4Interface, ...]


def matches_request(request: Element, identity: Identity) -> bool:
    """Types are compared by local name, since some recorders leave their prefixes undeclared."""
    if get_qualified_name(request) == "d:Resolve":
        return find_text(request, "a:EndpointReference/a:Address") == identity.endpoint
    types = {name.rpartition(":")[2] for name in find_text(request, "d:Types").split()}
    return types <= {name.partition(":")[2] for name in TYPES} and all(
        any(f"{scope}/".startswith(f"{requested_scope.rstrip('/')}/") for scope in identity.scopes)
        for requested_scope in find_text(request, "d:Scopes").split()
    )


def _build_device_description(device: Announcement, address: IPv4Address) -> list[Element]:
    url = f"http://{address}:{device.port}{DEVICE_PATH}"
    scopes = " ".join(device.identity.scopes)
    return [
        build_element("a:EndpointReference", build_element("a:Address", device.identity.endpoint)),
        *build_fields("d", Types=" ".join(TYPES), Scopes=scopes, XAddrs=url, MetadataVersion=_INSTANCE_ID),
    ]


class Responder:
    """Serves one interface. The socket is bound to the multicast group, so only the local network can reach it."""

    def __init__(self, interface: str) -> None:
        self.devices: set[Announcement] = set()
        self.index = socket.if_nametoindex(interface)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.setblocking(False)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.setsockopt(socket.IPPROTO_IP, IP_MULTICAST_ALL, 0)
            membership = struct.pack("4s4xi", socket.inet_aton(MULTICAST_GROUP[0]), self.index)
            self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
            self._socket.bind(MULTICAST_GROUP)
        except OSError:
            self._socket.close()
            raise
        self._current_second = 0
        self._request_count = 0
        # The requests handled in the current second, since clients send each probe several times.
        self._handled_requests: set[tuple[str, object]] = set()
        asyncio.get_running_loop().add_reader(self._socket, self._receive_datagram)

    def announce_devices(self, devices: set[Announcement]) -> None:
        for name, changed_devices in (("Bye", self.devices - devices), ("Hello", devices - self.devices)):
            for device in changed_devices:
                address = device.addresses[0].ip
                self._send_message(name, _build_device_description(device, address), address, MULTICAST_GROUP)
        self.devices = devices

    def close(self) -> None:
        self.announce_devices(set())
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    def _receive_datagram(self) -> None:
        with suppress(OSError, soap.FaultError):
            data, sender = self._socket.recvfrom(MAX_DATAGRAM_BYTES)
            if self._current_second != (second := int(time.monotonic())):
                self._current_second = second
                self._request_count = 0
                self._handled_requests = set()
            if (b"Probe" in data or b"Resolve" in data) and self._request_count < MAX_DATAGRAMS_PER_S:
                self._request_count += 1
                self._handle_request(soap.parse_message(data), sender)

    def _handle_request(self, request: soap.Message, sender: tuple[str, int]) -> None:
        """Responds to the sender, and ignores `ReplyTo`."""
        name = get_qualified_name(request.content)
        message_id = find_text(request.header, "{*}MessageID")
        if name not in ("d:Probe", "d:Resolve") or (message_id, sender) in self._handled_requests:
            return
        self._handled_requests.add((message_id, sender))
        for device in self.devices:
            if matches_request(request.content, device.identity):
                address = max(device.addresses, key=lambda candidate: IPv4Address(sender[0]) in candidate.network).ip
                match = build_element(f"{name}Match", _build_device_description(device, address))
                self._send_message(f"{name[2:]}Matches", match, address, sender, message_id)

    def _send_message(
        self, name: str, content: Content, source: IPv4Address, target: tuple[str, int], relates_to: str | None = None
    ) -> None:
        """Sends from the device's address, because some recorders connect to the datagram's source address."""
        destination = TO_ALL if target == MULTICAST_GROUP else TO_SENDER
        action = f"{NAMESPACES['d']}/{name}"
        headers = build_fields("a", MessageID=uuid.uuid4().urn, RelatesTo=relates_to, To=destination, Action=action)
        sequence = build_element("d:AppSequence", InstanceId=_INSTANCE_ID, MessageNumber=next(_message_numbers))
        data = soap.build_envelope(build_element(f"d:{name}", content), headers, sequence)
        packet_info = socket.IPPROTO_IP, socket.IP_PKTINFO, struct.pack("i4s4x", self.index, source.packed)
        with suppress(OSError):  # the interface is down, and the recorder will probe again
            self._socket.sendmsg([data], [packet_info], 0, target)


class Discovery:
    def __init__(self) -> None:
        self._responders: dict[str, Responder] = {}

    def announce_devices(self, devices: dict[Identity, Listener]) -> None:
        """Announces each device on the non-loopback interfaces that it listens on."""
        announcements: dict[str, set[Announcement]] = {}
        devices = {identity: listener for identity, listener in devices.items() if not listener.is_loopback}
        for interface, addresses in list_ipv4_addresses().items() if devices else ():
            for identity, listener in devices.items():
                is_wildcard = listener.host != listener.local_host
                bound_addresses = (
                    candidate for candidate in addresses if is_wildcard or str(candidate.ip) == listener.host
                )
                if external_addresses := tuple(candidate for candidate in bound_addresses if not candidate.is_loopback):
                    announcements.setdefault(interface, set()).add(
                        Announcement(identity, listener.port, external_addresses)
                    )
        indexes = {name: index for index, name in socket.if_nameindex()} if announcements else {}
        for interface, responder in list(self._responders.items()):
            if interface not in announcements or responder.index != indexes.get(interface):
                self._responders.pop(interface).close()
        for interface, interface_announcements in announcements.items():
            try:
                self._responders[interface] = self._responders.get(interface) or Responder(interface)
                self._responders[interface].announce_devices(interface_announcements)
            except OSError as error:
                reason = error.strerror
                log.warning("ONVIF discovery is unavailable on %s (%s). Add cameras by address.", interface, reason)
