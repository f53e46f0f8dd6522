"""The context of one operation call, and the registry of handlers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.requests import Request

from undome.config.address import format_url_host
from undome.onvif import soap
from undome.onvif.device import Device
from undome.onvif.elements import Content, Element, find_text, get_qualified_name
from undome.onvif.names import SERVICE_PATHS


@dataclass(frozen=True)
class Call:
    device: Device
    operation: Element
    request: Request

    @property
    def local_address(self) -> str:
        address = ip_address(self.request.scope["server"][0].partition("%")[0])
        return str(getattr(address, "ipv4_mapped", None) or address)

    @property
    def host(self) -> str:
        """The host by which the client addressed this server, which stays valid through Docker port mapping and NAT."""
        return self.request.url.hostname or self.local_address

    def build_url(self, path: str) -> str:
        """Some clients omit the port from their Host header."""
        return f"http://{format_url_host(self.host)}:{self.request.url.port or self.request.scope['server'][1]}{path}"

    def build_service_url(self, prefix: str) -> str:
        return self.build_url(SERVICE_PATHS[prefix])

    def get_argument(self, name: str) -> str:
        """Empty if the request omits the argument."""
        return find_text(self.operation, f"{get_qualified_name(self.operation).partition(':')[0]}:{name}")

    def get_profile_token(self, name: str = "ProfileToken") -> str:
        if (token := self.get_argument(name)) not in self.device.profiles:
            raise soap.create_argument_fault(f"Unknown {name} {token[:64]!r}.", "ter:NoProfile")
        return token


Handler = Callable[[Call], Awaitable[Content]]


class OperationRegistry(dict[str, Handler]):
    """A service's handlers by operation name. Each returns the content of its response."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __call__(self, *names: str) -> Callable[[Handler], Handler]:
        def register_handler(handler: Handler) -> Handler:
            self.update({name if ":" in name else f"{self._prefix}:{name}": handler for name in names})
            return handler

        return register_handler

    def register_static(self, build_content: Callable[[], Content], *names: str) -> None:
        @self(*names)
        async def handle_call(_: Call) -> Content:
            return build_content()
