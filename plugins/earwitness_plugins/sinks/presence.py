"""Who is talking at each place, as far as the events say. A place is a microphone, or else a type of source."""

import hashlib
import re
from dataclasses import dataclass

from earwitness.pipeline.events import Decision, End, Event, Match, Start

MOST_PLACES = 64


def slug(text: str) -> str:
    """Safe in a topic and in an id, and different for different texts."""
    plain = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40]
    return plain if plain == text else f"{plain}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Identity:
    speaker: str | None = None
    stream: str | None = None
    watchlist: str | None = None  # None for an accepted claim.
    llr: float | None = None


class Presence:
    def __init__(self) -> None:
        self._known: dict[str, dict[tuple[str, str | None], Identity]] = {}  # By place; the newest is last.
        self._place_of: dict[str, str] = {}

    def take(self, event: Event) -> None:
        if isinstance(event, Start):
            place = str(event.meta.get("device", event.source)) if event.source == "microphone" else event.source
            if place in self._known or len(self._known) < MOST_PLACES:
                self._known.setdefault(place, {})
                self._place_of[event.stream] = place
            return
        if event.stream not in self._place_of:
            return
        known = self._known[self._place_of[event.stream]]
        if isinstance(event, End):
            del self._place_of[event.stream]
            for key in [key for key in known if key[0] == event.stream]:
                del known[key]
        elif isinstance(event, Decision | Match):
            watchlist = event.watchlist if isinstance(event, Match) else None
            known.pop((event.stream, watchlist), None)
            if event.speaker is not None and (isinstance(event, Match) or event.state == "accepted"):
                known[event.stream, watchlist] = Identity(event.speaker, event.stream, watchlist, event.llr)

    def identities(self) -> dict[str, Identity]:
        """For each place, the talker who was recognised last of those who still are."""
        return {place: next(reversed(known.values()), Identity()) for place, known in self._known.items()}
