"""What a sink plugin provides. Register a `Sink` subclass under the entry point group `earwitness.sinks`.

Each sink has its own thread, asyncio loop and bounded queue, so it may be slow. From `connect`, `send` and `flush`,
an `OSError` means that the far end is out of reach: the sink is closed and connected again, and is sent once more what
it had not flushed. Any other error from `send` loses that one event.
"""

import json
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from earwitness.config import SinkSettings
from earwitness.pipeline.events import Event

if TYPE_CHECKING:
    from earwitness.service.remote import RemoteControl

SettingsT = TypeVar("SettingsT", bound=SinkSettings)

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def as_json(event: Event) -> bytes:
    """The wire keys, on one line."""
    return _encode(event.to_wire()).encode()


class Sink(ABC, Generic[SettingsT]):
    settings_type: ClassVar[type[SinkSettings]]
    """Validates this sink's entry in the config."""

    observed_types: ClassVar[tuple[str, ...]] = ()
    """What `observe` needs, whichever events the user has chosen to send."""

    control: "RemoteControl | None" = None
    """Set by a running daemon, for a sink whose far end may also send requests."""

    def __init__(self, settings: SettingsT) -> None:
        """Raise an `EarwitnessError` for a fault that waiting cannot mend. The daemon then does not start."""
        self.settings = settings

    @abstractmethod
    async def connect(self) -> None: ...

    @abstractmethod
    async def send(self, event: Event) -> None:
        """May leave the event in a buffer."""

    @abstractmethod
    async def flush(self) -> None:
        """Return once the far end has all that was sent. Called after each batch, and at each heartbeat."""

    @abstractmethod
    async def close(self) -> None:
        """Called once for each `connect`, even one that failed."""

    def observe(self, event: Event) -> None:
        """Called as an event arrives, connected or not, for a sink that follows the present state."""

    async def probe(self) -> None:
        """For `earwitness doctor`: raise as `connect` would, without disturbing a running daemon's connection."""
        try:
            await self.connect()
        finally:
            await self.close()
