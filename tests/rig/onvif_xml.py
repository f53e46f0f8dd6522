"""Builds and validates ONVIF messages as a client does, independently of undome's code."""

import base64
import hashlib
import os
import threading
import time
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import httpx
from lxml import etree

WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"
NS = {
    "env": "http://www.w3.org/2003/05/soap-envelope",
    "schema": "http://www.onvif.org/ver10/schema",
    "error": "http://www.onvif.org/ver10/error",
    "device": "http://www.onvif.org/ver10/device/wsdl",
    "media": "http://www.onvif.org/ver10/media/wsdl",
    "media2": "http://www.onvif.org/ver20/media/wsdl",
    "ptz": "http://www.onvif.org/ver20/ptz/wsdl",
    "imaging": "http://www.onvif.org/ver20/imaging/wsdl",
    "events": "http://www.onvif.org/ver10/events/wsdl",
    "notify": "http://docs.oasis-open.org/wsn/b-2",
    "topics": "http://docs.oasis-open.org/wsn/t-1",
    "onvif": "http://www.onvif.org/ver10/topics",
    "addr": "http://www.w3.org/2005/08/addressing",
    "xsd": "http://www.w3.org/2001/XMLSchema",
    "sec": f"{WSS}-wssecurity-secext-1.0.xsd",
    "util": f"{WSS}-wssecurity-utility-1.0.xsd",
    "acme": "http://acme.example/topics",
}
WSDL = {"device": "devicemgmt", "media": "media", "ptz": "ptz", "imaging": "imaging", "events": "events"}
WSDL_DIRECTORY = Path(find_spec("onvif").origin).with_name("wsdl")
_validation_lock = threading.Lock()  # libxml2 fails if two threads compile its first schema concurrently


def build_envelope(body, header=""):
    declarations = " ".join(f'xmlns:{prefix}="{namespace}"' for prefix, namespace in NS.items())
    return f"<env:Envelope {declarations}><env:Header>{header}</env:Header><env:Body>{body}</env:Body></env:Envelope>"


def build_xml(name, *content, **values):
    """`build_xml("ptz:Stop", ProfileToken="main")`: each keyword becomes a child in the same namespace."""
    prefix = name.partition(":")[0]
    children = (f"<{prefix}:{key}>{value}</{prefix}:{key}>" for key, value in values.items())
    return f"<{name}>{''.join((*children, *content))}</{name}>"


def compute_password_digest(nonce, created, password):
    return base64.b64encode(hashlib.sha1(nonce + created.encode() + password.encode()).digest()).decode()


def format_timestamp(time_s):
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%M:%S}Z"


def build_token(username, password, clock_error_s=0):
    nonce = os.urandom(16)
    created = format_timestamp(time.time() + clock_error_s)
    parts = {"Password": compute_password_digest(nonce, created, password), "Nonce": base64.b64encode(nonce).decode()}
    return build_xml(
        "sec:Security", build_xml("sec:UsernameToken", build_xml("util:Created", created), Username=username, **parts)
    )


def find_values(root, path):
    return [getattr(node, "text", node) for node in root.xpath(path, namespaces=NS)]


@cache
def _load_schema(service):
    schema = etree.parse(WSDL_DIRECTORY / f"{WSDL[service]}.wsdl").find(".//xsd:schema", NS)
    return etree.XMLSchema(etree.fromstring(etree.tostring(schema), base_url=str(WSDL_DIRECTORY / "inline.xsd")))


def parse_fault_codes(content):
    """Also asserts the structure that SOAP 1.2 requires of a fault."""
    assert [etree.QName(child).localname for child in content] == ["Code", "Reason"]
    assert find_values(content, "env:Reason/env:Text[@xml:lang]")[0]
    codes = content.xpath("env:Code//env:Value", namespaces=NS)
    namespaces = [code.nsmap[code.text.partition(":")[0]] for code in codes]
    assert namespaces == [NS["env"], *[NS["error"]] * (len(codes) - 1)]
    return [code.text.partition(":")[2] for code in codes]


def validate_message(data):
    """Returns the body's content. onvif-zeep-async ships ONVIF's schemas, except for Media2's."""
    (content,) = etree.fromstring(data).find("env:Body", NS)
    service = next(prefix for prefix, namespace in NS.items() if namespace == etree.QName(content).namespace)
    if service == "env":
        parse_fault_codes(content)
    elif service != "media2":
        with _validation_lock:
            _load_schema("events" if service == "notify" else service).assertValid(
                etree.fromstring(etree.tostring(content))
            )
    return content


class Client:
    """Validates and records every response."""

    def __init__(self, port, login=None):
        self.url = f"http://127.0.0.1:{port}/onvif/device_service"
        self.login = login
        self.received = []
        self.http = httpx.Client(trust_env=False, verify=False, timeout=60)

    def post_message(self, content, url=None, **options):
        response = self.http.post(url or self.url, content=content, **options)
        self.received.append(response.content)
        response.xml = validate_message(response.content)
        response.codes = parse_fault_codes(response.xml) if response.is_error else []
        return response

    def send_operation(self, name, *content, url=None, **arguments):
        return self.post_message(
            build_envelope(build_xml(name, *content, **arguments), build_token(*self.login) if self.login else ""), url
        )

    def call_operation(self, name, *content, **arguments):
        response = self.send_operation(name, *content, **arguments)
        assert response.is_success, response.text
        return response.xml

    def is_listening(self):
        try:
            return self.send_operation("device:GetSystemDateAndTime").is_success
        except httpx.TransportError:
            return False
