"""Claims that came before their audio."""

import time
from dataclasses import dataclass

from earwitness.errors import DaemonError
from earwitness.pipeline.events import Meta

WAIT_S = 600
MOST_WAITING = 10_000


@dataclass(frozen=True)
class Address:
    """One leg of a call, by call id or by who sends it."""

    call_id: str | None = None
    leg: str | None = None
    sender: str | None = None  # "host:port", or just a host.


def addresses_of(meta: Meta) -> list[Address]:
    """The ways to name a stream, most exact first."""
    leg, found = str(meta.get("leg", "caller")), []
    if "call_id" in meta:
        found.append(Address(call_id=str(meta["call_id"]), leg=leg))
    if "sender" in meta:
        sender = str(meta["sender"])
        found += [Address(sender=name, leg=leg) for name in (sender, sender.rpartition(":")[0].strip("[]"))]
    return found


class WaitingClaims:
    """Each binds to the first leg that fits it, or lapses."""

    def __init__(self) -> None:
        self._waiting: dict[Address, tuple[str, float]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def register(self, address: Address, speaker: str | None) -> None:
        self._waiting.pop(address, None)  # So that the order stays that of lapsing.
        if len(self._waiting) >= MOST_WAITING:
            raise DaemonError(f"{MOST_WAITING} claims are already waiting for their calls")
        if speaker is not None:
            self._waiting[address] = speaker, time.monotonic() + WAIT_S

    def take(self, meta: Meta) -> str | None:
        address = next((address for address in addresses_of(meta) if address in self._waiting), None)
        return None if address is None else self._waiting.pop(address)[0]

    def drop_lapsed(self) -> None:
        now = time.monotonic()
        while self._waiting and self._waiting[oldest := next(iter(self._waiting))][1] < now:
            del self._waiting[oldest]
