"""A simulated PTZ camera's ONVIF server, with real cameras' quirks. Validates every request against the schemas."""
# ruff: noqa: N802  (each method is named after its operation)

import base64
import hashlib
import queue
import re
import socket
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lxml import etree

from rig.onvif_xml import (
    NS,
    build_envelope,
    build_xml,
    compute_password_digest,
    find_values,
    format_timestamp,
    validate_message,
)

HOST = "127.0.0.3"
ADVERTISED_HOST = "127.0.0.4"
LOGIN = "operator", "Cam3ra<&>pass"
SPACES = "http://www.onvif.org/ver10/tptz/PanTiltSpaces"
MOTION = "onvif:RuleEngine/CellMotionDetector/Motion"
PTZ_SETTINGS = (
    "<schema:Name>PTZ</schema:Name><schema:UseCount>2</schema:UseCount><schema:NodeToken>node</schema:NodeToken>"
    + build_xml("schema:DefaultContinuousPanTiltVelocitySpace", f"{SPACES}/VelocityGenericSpace")
)
TOPICS = """<topics:TopicSet><onvif:VideoSource><acme:Fog topics:topic="true"><schema:MessageDescription><schema:Data>
<schema:SimpleItemDescription Name="State" Type="xsd:boolean"/></schema:Data></schema:MessageDescription></acme:Fog>
</onvif:VideoSource><onvif:RuleEngine><CellMotionDetector><Motion topics:topic="true"/></CellMotionDetector>
</onvif:RuleEngine></topics:TopicSet>"""


def _compute_md5(*parts):
    return hashlib.md5(":".join(parts).encode()).hexdigest()


def _escape_xml(text):
    return text.replace("&", "&amp;").replace("<", "&lt;")


class InvalidArgumentError(Exception):
    pass


class PtzCamera:
    """Advertises a decoy's address, as a camera behind NAT advertises an address that does not reach it."""

    def __init__(self, auth_scheme="token", clock_error_s=0, source_count=1):
        self.auth_scheme = auth_scheme
        self.clock_error_s = clock_error_s
        self.source_count = source_count
        self.password = LOGIN[1]
        self.forbidden = set()
        self.nonce = "first"
        self.calls = []
        self.errors = []
        self.failed_login_count = 0
        self.position = (0.0, 0.0)
        self.velocity = (0.0, 0.0)
        self.brightness = 50.0
        self.presets = {"1": ("Gate", (0.25, -0.5)), "94": ("Neustart", None), "120": ("Factory reset", None)}
        self.pull_points = {}
        self.subscription_count = 0
        self.delays_s = {}  # by operation
        self.raw_responses = {}  # by operation
        self._used_nonces = set()
        self._closing = threading.Event()
        self.decoy = socket.create_server((ADVERTISED_HOST, 0))
        self.advertised_url = f"http://{ADVERTISED_HOST}:{self.decoy.getsockname()[1]}"
        camera = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1
            disable_nagle_algorithm = True

            def do_POST(self):
                status, headers, body = camera._handle_request(
                    self, self.rfile.read(int(self.headers["Content-Length"]))
                )
                self.send_response_only(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self._server.handle_error = lambda *_: None  # ignore client disconnects
        self.url = f"http://{HOST}:{self._server.server_port}/onvif/device_service"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        with self.decoy, suppress(BlockingIOError):
            self.decoy.setblocking(False)
            self.errors.append(f"the decoy was called: {self.decoy.accept()}")
        assert not self.errors

    def build_settings(self, port, **overrides):
        """This camera's entry in undome's config."""
        return {"username": LOGIN[0], "password": LOGIN[1], "onvif": {"port": port, "camera": self.url}, **overrides}

    def list_operations(self):
        return [etree.QName(call).localname for call in self.calls]

    def find_leaks(self, data):
        return [secret for secret in (HOST, ADVERTISED_HOST, "Cam3ra") if secret.encode() in data]

    def publish_event(self, is_motion, topic=MOTION, source="config0"):
        snapshot = f"http://{LOGIN[0]}:{_escape_xml(LOGIN[1])}@{ADVERTISED_HOST}/snapshot.jpg"
        timestamp = format_timestamp(time.time() + self.clock_error_s)
        message = f"""<schema:Message UtcTime="{timestamp}" PropertyOperation="Changed">
            <schema:Source><schema:SimpleItem Name="VideoSourceConfigurationToken" Value="{source}"/></schema:Source>
            <schema:Data><schema:SimpleItem Name="IsMotion" Value="{str(is_motion).lower()}"/>
            <schema:SimpleItem Name="Picture" Value="{snapshot}"/></schema:Data></schema:Message>"""
        event = build_xml(
            "notify:NotificationMessage",
            f'<notify:Topic Dialect="http://www.onvif.org/ver10/tev/topicExpression/ConcreteSet">{topic}</notify:Topic>',
            build_xml("notify:ProducerReference", build_xml("addr:Address", self.advertised_url)),
            build_xml("notify:Message", message),
        )
        for events in list(self.pull_points.values()):
            events.put(event)

    def _check_login(self, request, root):
        """None if the request carries no credentials."""
        if self.auth_scheme == "digest":
            parameters = dict(re.findall(r'(\w+)="?([^",]+)', request.headers.get("Authorization", "")))
            if parameters.get("nonce") != self.nonce:
                return None
            qop_values = (parameters[name] for name in ("nonce", "nc", "cnonce", "qop"))
            return parameters["response"] == _compute_md5(
                _compute_md5(LOGIN[0], "ptz", self.password), *qop_values, _compute_md5("POST", request.path)
            )
        if not (parts := find_values(root, "//sec:UsernameToken/*")):
            return None
        username, digest, nonce, created = parts
        is_new = nonce not in self._used_nonces
        self._used_nonces.add(nonce)
        is_recent = abs(datetime.fromisoformat(created).timestamp() - time.time() - self.clock_error_s) < 30
        expected = LOGIN[0], compute_password_digest(base64.b64decode(nonce), created, self.password)
        return is_new and is_recent and (username, digest) == expected

    def _build_fault(self, *codes):
        subcodes = "".join(f"<env:Subcode><env:Value>error:{code}</env:Value>" for code in codes)
        code = build_xml("env:Code", subcodes + "</env:Subcode>" * len(codes), Value="env:Sender")
        reason = build_xml("env:Reason", Text=f"{self.url} as {LOGIN[0]} with {_escape_xml(self.password)}")
        return 400, {}, build_envelope(build_xml("env:Fault", code, reason)).encode()

    def _handle_request(self, request, data):
        try:
            call = validate_message(data)
        except Exception as error:
            self.errors.append((error, data))
            raise
        root = call.getroottree().getroot()
        name = etree.QName(call).localname
        if name != "GetSystemDateAndTime":
            is_authenticated = self._check_login(request, root)
            self.failed_login_count += is_authenticated is False
            if not is_authenticated and self.auth_scheme == "digest":
                return 401, {"WWW-Authenticate": f'Digest realm="ptz", qop="auth", nonce="{self.nonce}"'}, b""
            if not is_authenticated:
                return self._build_fault("NotAuthorized")
        self._closing.wait(self.delays_s.get(name, self.delays_s.get("all", 0)))
        self.calls.append(call)
        if name in self.forbidden:
            return self._build_fault("NotAuthorized")
        if name in self.raw_responses:
            return self.raw_responses[name]
        prefix = next(prefix for prefix, namespace in NS.items() if namespace == etree.QName(call).namespace)
        try:
            tokens = find_values(call, "ptz:ProfileToken | imaging:VideoSourceToken")
            if not all(re.fullmatch(r"(profile|sensor)\d", token) for token in tokens):
                raise InvalidArgumentError("NoProfile")
            content = getattr(self, f"_{name}", lambda _: "")(call) or ""
        except InvalidArgumentError as rejection:
            return self._build_fault("InvalidArgVal", *rejection.args)
        return 200, {}, build_envelope(build_xml(f"{prefix}:{name}Response", content)).encode()

    def _GetSystemDateAndTime(self, _):
        now = datetime.fromtimestamp(time.time() + self.clock_error_s, UTC)
        time_of_day = build_xml("schema:Time", Hour=now.hour, Minute=now.minute, Second=now.second)
        date = build_xml("schema:Date", Year=now.year, Month=now.month, Day=now.day)
        return build_xml("device:SystemDateAndTime", build_xml("schema:UTCDateTime", time_of_day, date))

    def _GetCapabilities(self, _):
        categories = "Events", "Imaging", "Media", "PTZ"
        return build_xml(
            "device:Capabilities",
            *(build_xml(f"schema:{category}", XAddr=f"{self.advertised_url}/{category}") for category in categories),
        )

    def _GetProfiles(self, _):
        return "".join(
            f'<media:Profiles token="profile{index}"><schema:VideoSourceConfiguration token="config{index}">'
            f"<schema:SourceToken>sensor{index}</schema:SourceToken></schema:VideoSourceConfiguration>"
            f'<schema:PTZConfiguration token="ptz{index}">{PTZ_SETTINGS}</schema:PTZConfiguration></media:Profiles>'
            for index in range(self.source_count)
        )

    def _GetStreamUri(self, call):
        channel = find_values(call, "media:ProfileToken")[0][-1]
        return build_xml(
            "media:MediaUri", build_xml("schema:Uri", f"rtsp://{ADVERTISED_HOST}/live?channel={channel}&amp;by=onvif")
        )

    def _GetConfigurations(self, _):
        return f'<ptz:PTZConfiguration token="ptz0">{PTZ_SETTINGS}</ptz:PTZConfiguration>'

    def _GetNodes(self, _):
        limits = {"SupportedPTZSpaces": "", "MaximumNumberOfPresets": 300, "HomeSupported": "true"}
        parts = "".join(build_xml(f"schema:{name}", str(value)) for name, value in limits.items())
        return f'<ptz:PTZNode token="node">{parts}{build_xml("schema:AuxiliaryCommands", "tt:Wiper|On")}</ptz:PTZNode>'

    def _GetStatus(self, _):
        position = build_xml("schema:Position", '<schema:PanTilt x="{}" y="{}"/>'.format(*self.position))
        error = build_xml("schema:Error", f"{HOST} took {_escape_xml(self.password)}")
        return build_xml("ptz:PTZStatus", position, error, build_xml("schema:UtcTime", format_timestamp(time.time())))

    def _parse_pan_tilt(self, call):
        coordinates = tuple(map(float, find_values(call, "*[2]/schema:PanTilt/@*[name()='x' or name()='y']")))
        if any(abs(value) > 1 for value in coordinates):
            raise InvalidArgumentError("InvalidPosition")
        return coordinates

    def _ContinuousMove(self, call):
        self.velocity = self._parse_pan_tilt(call)

    def _AbsoluteMove(self, call):
        self.position = self._parse_pan_tilt(call)

    def _Stop(self, _):
        self.velocity = 0.0, 0.0

    def _GetPresets(self, _):
        return "".join(
            f'<ptz:Preset token="{token}">{build_xml("schema:Name", _escape_xml(name))}</ptz:Preset>'
            for token, (name, _) in self.presets.items()
        )

    def _GotoPreset(self, call):
        self.position = self.presets[find_values(call, "ptz:PresetToken")[0]][1]

    def _SetPreset(self, call):
        token = (find_values(call, "ptz:PresetToken") or ["2"])[0]
        self.presets[token] = "".join(find_values(call, "ptz:PresetName")), self.position
        return build_xml("ptz:PresetToken", token)

    def _GetImagingSettings(self, _):
        return build_xml("imaging:ImagingSettings", build_xml("schema:Brightness", str(self.brightness)))

    def _SetImagingSettings(self, call):
        self.brightness = float(find_values(call, ".//schema:Brightness")[0])

    def _GetEventProperties(self, _):
        return TOPICS

    def _CreatePullPointSubscription(self, _):
        """Subscriptions are identified only by a header, as on Axis cameras."""
        self.subscription_count += 1
        self.pull_points[str(self.subscription_count)] = queue.Queue()
        parameters = build_xml("addr:ReferenceParameters", build_xml("acme:Id", str(self.subscription_count)))
        return build_xml(
            "events:SubscriptionReference", build_xml("addr:Address", f"{self.advertised_url}/pull"), parameters
        )

    def _get_pull_point_id(self, call):
        if (pull_point_id := "".join(find_values(call, "//env:Header/acme:Id"))) not in self.pull_points:
            raise InvalidArgumentError
        return pull_point_id

    def _PullMessages(self, call):
        with suppress(queue.Empty):
            return self.pull_points[self._get_pull_point_id(call)].get(timeout=1)

    def _Unsubscribe(self, call):
        del self.pull_points[self._get_pull_point_id(call)]
