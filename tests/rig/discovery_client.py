"""WS-Discovery from a recorder's side. It runs only inside a test's network namespace, whose address it is given."""

import json
import re
import socket
import sys
from contextlib import suppress

MULTICAST_GROUP = "239.255.255.250", 3702
PROBE = """{}<e:Envelope xmlns:e="http://www.w3.org/2003/05/soap-envelope" xmlns:n="http://www.onvif.org/ver10/network/wsdl"
 xmlns:w="http://schemas.xmlsoap.org/ws/2004/08/addressing" xmlns:d="http://schemas.xmlsoap.org/ws/2005/04/discovery">
<e:Header><w:MessageID>{}</w:MessageID></e:Header><e:Body><d:Probe>{}</d:Probe></e:Body></e:Envelope>"""
PROBES = {
    "printer": ("", "<d:Types>n:PrintDeviceType</d:Types>"),
    "other name": ("", "<d:Scopes>onvif://www.onvif.org/name/cam</d:Scopes>"),
    "entity": ('<!DOCTYPE e [<!ENTITY e "">]>', "&e;"),
    "camera": ("", "<d:Types>n:NetworkVideoTransmitter</d:Types><d:Scopes>onvif://www.onvif.org/Profile</d:Scopes>"),
    "by name": ("", "<d:Scopes>onvif://www.onvif.org/name/camera</d:Scopes>"),
    "any": ("", ""),
}


def send_probes(udp_socket):
    """Responses arrive in order, so the response to the last probe ends the wait."""
    counts = dict.fromkeys(PROBES, 0)
    for name, (doctype, criteria) in PROBES.items():
        udp_socket.sendto(PROBE.format(doctype, name, criteria).encode(), MULTICAST_GROUP)
    with suppress(TimeoutError):
        while not counts["any"]:
            counts[re.search("RelatesTo>(.*?)<", udp_socket.recv(8192).decode())[1]] += 1
    print(json.dumps(counts))


def print_announcements(udp_socket, address):
    udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(MULTICAST_GROUP[0]) + address)
    udp_socket.bind(MULTICAST_GROUP)
    print("listening", flush=True)
    while True:
        if match := re.search(r"Body><\w+:(Hello|Bye)>.*XAddrs>(http.*?)<", udp_socket.recv(8192).decode()):
            print(*match.groups(), flush=True)


with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
    udp_socket.settimeout(90)
    udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, address := socket.inet_aton(sys.argv[1]))
    send_probes(udp_socket) if sys.argv[2:] else print_announcements(udp_socket, address)
