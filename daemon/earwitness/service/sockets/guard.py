"""Who may use a `tcp://` endpoint, and for what."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from earwitness.config import DAEMON_KEY, Config, Right
from earwitness.errors import ConfigError
from earwitness.service.sockets.keys import read_pair, read_public

_DOMAIN = "earwitness"

log = logging.getLogger(__name__)


class Guard:
    """Whoever holds the daemon's own secret key has control too, so commands on its machine need no second key."""

    def __init__(self, config: Config) -> None:
        if not config.clients:
            raise ConfigError("to serve on tcp://, list who may connect, such as `clients: {dashboard: listen}`")
        public, self._secret = read_pair(config.keys, DAEMON_KEY)
        self._rights: dict[bytes, Right] = {public: "control"}
        for name, right in config.clients.items():
            if self._rights.setdefault(read_public(config.keys, name), right) != right:
                raise ConfigError(f"the client {name!r} shares its key with one that has another right")

    def protect(self, socket: "zmq.Socket[Any]") -> None:
        """Before it is bound. It must be open only while the guard is on duty, or any key would be let in."""
        socket.curve_secretkey, socket.curve_server, socket.zap_domain = self._secret, True, _DOMAIN.encode()

    @contextmanager
    def on_duty(self, context: zmq.asyncio.Context) -> Iterator[None]:
        authenticator = AsyncioAuthenticator(context)
        authenticator.configure_curve_callback(_DOMAIN, self)
        authenticator.start()
        try:
            yield
        finally:
            authenticator.stop()

    def callback(self, _domain: str, key: bytes) -> bool:
        """The authenticator asks this of each connection."""
        if key not in self._rights:
            log.warning("refused a client whose public key %s is not among `clients`", key.decode())
        return key in self._rights

    def right_of(self, frame: zmq.Frame) -> Right:
        """Of whoever sent it over a protected socket."""
        return self._rights[str(frame.get("User-Id")).encode()]
