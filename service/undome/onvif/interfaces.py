"""This host's IPv4 addresses."""

import socket
from ipaddress import IPv4Interface

import psutil


def list_ipv4_addresses() -> dict[str, list[IPv4Interface]]:
    """Keyed by network interface. An alias such as eth0:1 belongs to eth0."""
    by_interface: dict[str, list[IPv4Interface]] = {}
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family == socket.AF_INET:
                address = IPv4Interface(f"{entry.address}/{entry.netmask or 32}")
                by_interface.setdefault(name.partition(":")[0], []).append(address)
    return by_interface
