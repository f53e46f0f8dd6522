"""The Device Management service. It describes undome's device, and forwards nothing to the real camera."""

from datetime import UTC, datetime
from ipaddress import ip_address

from undome.onvif import soap
from undome.onvif.elements import (
    NAMESPACES,
    Content,
    Element,
    build_element,
    build_fields,
    build_tt_fields,
    find_elements,
)
from undome.onvif.identity import MANUFACTURER
from undome.onvif.interfaces import list_ipv4_addresses
from undome.onvif.services import events, media, media2
from undome.onvif.services.call import Call, OperationRegistry
from undome.runtime.status import VERSION

operations = OperationRegistry("tds")
ONVIF_VERSION = 2, 40
INTERFACE = "eth0"
DISCOVERY = {"DiscoveryResolve": True, "DiscoveryBye": True, "RemoteDiscovery": False}
NO_MAINTENANCE = dict.fromkeys(("SystemBackup", "SystemLogging", "FirmwareUpgrade"), False)
NO_NETWORK = dict.fromkeys(("IPFilter", "ZeroConfiguration", "IPVersion6", "DynDNS"), False)
NO_SECURITY = dict.fromkeys(
    (
        *("TLS1.1", "TLS1.2", "OnboardKeyGeneration", "AccessPolicyConfig"),
        *("X.509Token", "SAMLToken", "KerberosToken", "RELToken"),
    ),
    False,
)


def build_capabilities() -> Element:
    return build_element(
        "tds:Capabilities",
        build_element("tds:Network", **NO_NETWORK),
        build_element("tds:Security", **NO_SECURITY, UsernameToken=True, HttpDigest=True),
        build_element("tds:System", **DISCOVERY, **NO_MAINTENANCE),
    )


CAPABILITY_BUILDERS = {
    "tds": build_capabilities,
    "trt": media.build_capabilities,
    "tr2": media2.build_capabilities,
    "tev": events.build_capabilities,
}
operations.register_static(build_capabilities, "GetServiceCapabilities")
operations.register_static(lambda: build_fields("tds", WsdlUrl="http://www.onvif.org/"), "GetWsdlUrl")
operations.register_static(lambda: build_fields("tds", DNSInformation=build_tt_fields(FromDHCP=False)), "GetDNS")
operations.register_static(lambda: build_fields("tds", NTPInformation=build_tt_fields(FromDHCP=False)), "GetNTP")
operations.register_static(lambda: build_element("tds:NetworkGateway"), "GetNetworkDefaultGateway")
operations.register_static(lambda: build_fields("tds", DiscoveryMode="Discoverable"), "GetDiscoveryMode")
operations.register_static(lambda: None, "GetRelayOutputs")


def _build_version() -> list[Element]:
    return build_tt_fields(Major=ONVIF_VERSION[0], Minor=ONVIF_VERSION[1])


async def _list_service_prefixes(call: Call) -> list[str]:
    description = await call.device.get_camera_description()
    forwarded = [prefix for prefix in ("timg", "tptz") if description and prefix in description.endpoints]
    return ["tds", "trt", "tev", *forwarded, *["tr2"] * media2.is_service_needed(call.device)]


@operations("GetSystemDateAndTime")
async def _get_system_date_and_time(_: Call) -> Content:
    """`NTP` prevents recorders from trying to set the clock."""
    now = datetime.now(UTC)

    def build_date_time() -> list[Element]:
        date = build_tt_fields(Year=now.year, Month=now.month, Day=now.day)
        return build_tt_fields(Time=build_tt_fields(Hour=now.hour, Minute=now.minute, Second=now.second), Date=date)

    zone = build_tt_fields(TZ="UTC0")
    system_time = build_tt_fields(
        DateTimeType="NTP",
        DaylightSavings=False,
        TimeZone=zone,
        UTCDateTime=build_date_time(),
        LocalDateTime=build_date_time(),
    )
    return build_fields("tds", SystemDateAndTime=system_time)


@operations("GetDeviceInformation")
async def _get_device_information(call: Call) -> Content:
    """The model is the camera's name, because many recorders display no other field."""
    name = call.device.name
    serial = call.device.identity.serial_number
    return build_fields(
        "tds",
        Manufacturer=MANUFACTURER,
        Model=name,
        FirmwareVersion=VERSION,
        SerialNumber=serial,
        HardwareId=MANUFACTURER,
    )


@operations("GetServices")
async def _get_services(call: Call) -> Content:
    builders = CAPABILITY_BUILDERS if call.get_argument("IncludeCapability") in ("true", "1") else {}
    return [
        build_element(
            "tds:Service",
            build_fields("tds", Namespace=NAMESPACES[prefix], XAddr=call.build_service_url(prefix)),
            build_fields(
                "tds", Capabilities=builders[prefix]() if prefix in builders else None, Version=_build_version()
            ),
        )
        for prefix in await _list_service_prefixes(call)
    ]


@operations("GetCapabilities")
async def _get_capabilities(call: Call) -> Content:
    system = build_tt_fields(**DISCOVERY, **NO_MAINTENANCE, SupportedVersions=_build_version())
    no_io = build_tt_fields(InputConnectors=0, RelayOutputs=0)
    sections: dict[str, tuple[str, Content]] = {
        "Device": (
            "tds",
            build_tt_fields(
                Network=build_tt_fields(**NO_NETWORK), System=system, IO=no_io, Security=build_tt_fields(**NO_SECURITY)
            ),
        ),
        "Events": ("tev", build_tt_fields(**events.SUPPORT)),
        "Imaging": ("timg", None),
        "Media": ("trt", build_tt_fields(StreamingCapabilities=build_tt_fields(**media.TRANSPORTS))),
        "PTZ": ("tptz", None),
    }
    requested = {(item.text or "").strip() for item in find_elements(call.operation, "tds:Category")} or {"All"}
    offered_prefixes = await _list_service_prefixes(call)
    matching_sections = [
        build_element(f"tt:{category}", build_tt_fields(XAddr=call.build_service_url(prefix)), details)
        for category, (prefix, details) in sections.items()
        if prefix in offered_prefixes and requested & {"All", category}
    ]
    if not matching_sections:
        categories = " ".join(sorted(requested))[:64]
        raise soap.create_unsupported_fault(
            f"The device offers no service in Category {categories!r}.", "ter:NoSuchService"
        )
    return build_element("tds:Capabilities", matching_sections)


@operations("GetScopes")
async def _get_scopes(call: Call) -> Content:
    return [
        build_element("tds:Scopes", build_tt_fields(ScopeDef="Fixed", ScopeItem=scope))
        for scope in call.device.identity.scopes
    ]


@operations("GetEndpointReference")
async def _get_endpoint_reference(call: Call) -> Content:
    return build_fields("tds", GUID=call.device.identity.endpoint)


@operations("GetHostname")
async def _get_hostname(call: Call) -> Content:
    return build_fields(
        "tds", HostnameInformation=build_tt_fields(FromDHCP=False, Name=call.device.name.replace("_", "-"))
    )


@operations("GetNetworkInterfaces")
async def _get_network_interfaces(call: Call) -> Content:
    try:
        address = ip_address(call.host)
    except ValueError:
        address = ip_address(call.local_address)
    prefix_lengths = {
        entry.ip: entry.network.prefixlen for entries in list_ipv4_addresses().values() for entry in entries
    }
    length = next(
        (length for local_address, length in prefix_lengths.items() if local_address == address), address.max_prefixlen
    )
    manual = build_tt_fields(Manual=build_tt_fields(Address=str(address), PrefixLength=length))
    config = [manual, build_tt_fields(DHCP=False)] if address.version == 4 else [build_tt_fields(DHCP="Off"), manual]
    return build_element(
        "tds:NetworkInterfaces",
        build_tt_fields(
            Enabled=True, Info=build_tt_fields(Name=INTERFACE, HwAddress=call.device.identity.hardware_address)
        ),
        build_element(f"tt:IPv{address.version}", build_tt_fields(Enabled=True, Config=config)),
        token=INTERFACE,
    )


@operations("GetNetworkProtocols")
async def _get_network_protocols(call: Call) -> Content:
    ports = {"HTTP": call.request.scope["server"][1], "RTSP": call.device.service.config.rtsp.port}
    return [
        build_element("tds:NetworkProtocols", build_tt_fields(Name=name, Enabled=True, Port=port))
        for name, port in ports.items()
    ]
