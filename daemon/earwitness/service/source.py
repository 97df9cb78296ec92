"""What a source plugin provides. Register a `Source` subclass under the entry point group `earwitness.sources`.

Every method here runs on the daemon's asyncio loop and must not block it.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, Protocol, TypeVar

from earwitness.arrays import F32, I16
from earwitness.config import SourceSettings
from earwitness.pipeline.events import EndReason, Meta, WarningCode


class Leg(Protocol):
    """One talker's audio on its way into the daemon. No method raises, and all do nothing once it has ended."""

    @property
    def stream_id(self) -> str | None:
        """None if it was refused, or has ended."""

    @property
    def is_behind(self) -> bool:
        """True while audio is held back for the embedding. A source that can wait should."""

    @property
    def samples_wanted(self) -> int:
        """Until the next block is whole. A source may gather that many before it feeds them, and delay no event."""

    def feed(self, samples: I16 | F32) -> None:
        """Mono int16, or float32 in [-1, 1], of any length. The samples are copied."""

    def skip(self, sample_count: int) -> None:
        """Audio that was lost or suppressed: it moves the stream's clock, and is never evidence."""

    def restart(self) -> None:
        """Someone else may be talking from here on, as after hold or transfer: the evidence starts again."""

    def warn(self, code: WarningCode, message: str) -> None: ...

    def close(self, reason: EndReason) -> None: ...


class Host(Protocol):
    """The daemon, as one source sees it."""

    @property
    def group(self) -> str | None:
        """The config's `group`, which a source's own local socket should be open to."""

    def open(self, rate: int, meta: Meta, claim: str | None = None) -> Leg:
        """Begin a stream. `claim` is a speaker that the call's own metadata names for this leg.

        Claims made in advance are matched on `call_id` and `sender` ("host:port") in `meta`. Where a call has two
        legs, `leg` is "caller" or "callee", and the config's claim binds to the caller's.
        """

    def count(self, name: str) -> None:
        """Add one to a counter that the `status` request reports."""


SettingsT = TypeVar("SettingsT", bound=SourceSettings)


class Source(ABC, Generic[SettingsT]):
    settings_type: ClassVar[type[SourceSettings]]
    """Validates this source's entry in the config."""

    def __init__(self, settings: SettingsT, host: Host) -> None:
        self.settings = settings
        self.host = host

    @abstractmethod
    async def start(self) -> None:
        """Return once listening. Raise an `EarwitnessError` that names the cause if that is impossible."""

    @abstractmethod
    async def stop(self) -> None:
        """Let go of sockets, devices and tasks. The daemon ends the legs that are still open."""
