"""What every source that listens on a network shares: its address, who may send to it, and its limits."""

import errno
import socket
from contextlib import ExitStack
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Any, ClassVar, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from earwitness.config import SourceSettings
from earwitness.errors import DaemonError

Sender = tuple[Any, ...]
"""As `recvfrom` gives it: a host and a port come first."""

_REMEDIES = {
    errno.EADDRINUSE: "the port is in use; stop the other program, or change `listen`",
    errno.EADDRNOTAVAIL: "this machine has no such address",
}


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int]:
    """The IP address and port in "host:port". A port alone is on loopback."""
    host, _, port = address.strip().rpartition(":")
    try:
        if not 0 < int(port) < 1 << 16:
            raise ValueError
        return str(ip_address("127.0.0.1" if host in ("", "localhost") else host.strip("[]"))), int(port)
    except ValueError:
        raise ValueError(f'expected an IP address and a port, such as "127.0.0.1:4000", not {address!r}') from None


class ListenerSettings(SourceSettings):
    """A subclass gives `listen` its default port."""

    shared_kind: ClassVar[socket.SocketKind | None] = None
    """The kind of its one socket, if each sender or connection stands alone, so that any worker can take it."""
    _own_socket: socket.socket | None = PrivateAttr(default=None)

    listen: str
    allow: list[IPv4Network | IPv6Network] = Field(default_factory=list)
    max_streams: int = Field(default=1000, ge=1)
    idle_after: float = Field(default=10, ge=0.5, le=3600)

    @field_validator("listen", mode="before")
    @classmethod
    def _is_an_address(cls, listen: Any) -> str:
        return join_address(*split_address(str(listen)))

    @field_validator("allow", mode="before")
    @classmethod
    def _are_networks(cls, allow: Any) -> list[IPv4Network | IPv6Network]:
        return [ip_network(str(entry), strict=False) for entry in (allow if isinstance(allow, list) else [allow])]

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if not self.allow and not self.asks_credential() and not ip_address(split_address(self.listen)[0]).is_loopback:
            raise ValueError(
                f"other machines can reach {self.listen}; list those that may send, such as `allow: [192.0.2.0/24]`"
            )
        return self

    def asks_credential(self) -> bool:
        return False

    def admits(self, host: str) -> bool:
        return not self.allow or any(ip_address(host) in network for network in self.allow)

    def share(self, worker_count: int, stack: ExitStack) -> list[Self]:
        """The kernel hashes each sender to one of the sockets. They outlive their workers, or it would hash anew."""
        if self.shared_kind is None:
            return []
        self._bind(self.shared_kind).close()  # Or a second daemon of this user could join in, and take calls.
        copies = [self.model_copy() for _ in range(worker_count)]
        for copy in copies:
            copy._own_socket = stack.enter_context(self._bind(self.shared_kind, is_shared=True))
        return copies

    def bind(self, kind: socket.SocketKind) -> socket.socket:
        """A non-blocking socket on `listen`."""
        bound = self._own_socket or self._bind(kind)
        bound.setblocking(False)
        return bound

    def _bind(self, kind: socket.SocketKind, is_shared: bool = False) -> socket.socket:
        address = split_address(self.listen)
        bound = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET, kind)
        try:
            if bound.family == socket.AF_INET6:  # Or IPv4 senders would arrive in a form that `allow` does not match.
                bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
            if kind == socket.SOCK_STREAM:  # Or a restart would have to wait for the last run's connections to lapse.
                bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, is_shared)
            bound.bind(address)
            if kind == socket.SOCK_STREAM:
                bound.listen(socket.SOMAXCONN)
        except OSError as error:
            bound.close()
            cause = _REMEDIES.get(error.errno or 0, error.strerror)
            raise DaemonError(f"{self.type} cannot listen on {self.listen}: {cause}") from None
        return bound
