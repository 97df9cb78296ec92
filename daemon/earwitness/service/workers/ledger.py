"""The supervisor's record of the open streams, kept from their events."""

from dataclasses import dataclass, field
from typing import Any

import msgpack

from earwitness.pipeline.events import Decision, End, Enrolment, Event, Meta, Score, Start, StreamWarning

_CAUSE = "the worker that had this stream died; the daemon's log has the cause"


@dataclass
class _Entry:
    meta: Meta
    latest: dict[str, bytes] = field(default_factory=dict)  # By type, and unpacked only if the worker dies.


class Ledger:
    """Of one worker."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, stream: object) -> bool:
        return stream in self._entries

    def metas(self) -> dict[str, Meta]:
        return {stream: entry.meta for stream, entry in self._entries.items()}

    def note(self, kind: str, stream: str, packed: bytes) -> None:
        if kind == Start.type:
            self._entries[stream] = _Entry(msgpack.unpackb(packed)["meta"])
        if kind == End.type:
            self._entries.pop(stream, None)
        elif entry := self._entries.get(stream):
            entry.latest[kind] = packed

    def end_all(self) -> list[Event]:
        """The events that a stream which fails would have sent."""
        entries, self._entries = self._entries, {}
        return [event for stream, entry in entries.items() for event in _last_events(stream, entry)]


def _last_events(stream: str, entry: _Entry) -> list[Event]:
    latest = {kind: msgpack.unpackb(packed) for kind, packed in entry.latest.items()}
    t = max(event["t"] for event in latest.values())

    def following(kind: type[Event], **keys: Any) -> Event:
        return kind(stream=stream, seq=latest.get(kind.type, {"seq": -1})["seq"] + 1, t=t, **keys)

    score, decision, enrolment = (latest.get(kind.type, {}) for kind in (Score, Decision, Enrolment))
    events = [following(StreamWarning, code="internal_error", message=_CAUSE)]
    if decision.get("state", "undecided") != "undecided":
        speaker = decision["speaker"]
        events.append(following(Decision, speaker=speaker, state="undecided", llr=None, reason="inconclusive"))
    if enrolment.get("outcome") == "gathering":
        progress = {key: enrolment[key] for key in ("speaker", "speech_s", "needed_s")}
        events.append(following(Enrolment, **progress, outcome="refused", message=_CAUSE))
    final = {"speaker": score.get("speaker"), "llr": score.get("llr"), "speech_s": score.get("speech_s", 0.0)}
    return [*events, following(End, reason="error", state="undecided", **final)]
