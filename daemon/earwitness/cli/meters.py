"""Events in words, and as a live board with a meter for each stream."""

from collections import deque
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from earwitness.pipeline import events
from earwitness.pipeline.events import Event, Reason

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult
    from rich.text import Text

ADVICE: dict[Reason | None, str] = {
    "no_speech": "No speech was heard: check the file, the channel or the microphone.",
    "too_little_speech": "There was too little speech: a few more seconds would help.",
    "clipped": "The speech is clipped: record with less gain.",
    "noisy": "The speech is too noisy: record somewhere quieter.",
    "mislabelled": "The audio is not in the format that its header or name gives.",
    "inconclusive": "More speech would help, or an enrolment on this kind of line (`earwitness enrol --add`).",
    "voice_changed": "More of the new voice would help.",
    "talker_gone": "The audio ends in a long silence, and an acceptance does not outlive its talker.",
}

_COLOURS = {"accepted": "green", "rejected": "red", "undecided": "yellow"}
_METER_NATS, _HALF_CELLS = 8, 10
_LOG_LINES = 8
_MOST_ROWS = 5000


def printable(text: object) -> str:
    """Callers choose some of what is shown, so it may not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in str(text))


def _signed(llr: float | None) -> str:
    return "" if llr is None else f"{llr:+.1f}"


def describe(event: Event) -> str | None:
    """One line for an event that a person would want to hear of."""
    line = None
    match event:
        case events.Decision(state="undecided"):
            line = f"undecided ({str(event.reason).replace('_', ' ')})"
        case events.Decision():
            line = f"{event.state} as {event.speaker} (LLR {_signed(event.llr)})"
        case events.Change():
            line = f"the voice changed at {event.since:.1f} s"
        case events.Match():
            line = f"{event.watchlist}: " + (
                f"{event.speaker} (LLR {_signed(event.llr)})" if event.speaker else "nobody"
            )
        case events.Enrolment(outcome="stored" | "refused"):
            line = f"enrolment of {event.speaker} {event.outcome}" + (f": {event.message}" if event.message else "")
        case events.StreamWarning():
            line = f"warning: {event.message}"
        case events.End():
            line = f"ended ({event.reason}), {event.state}"
    return line and printable(line)


def _meter(llr: float | None, colour: str) -> "Text":
    from rich.text import Text

    cells = round(max(-1, min((llr or 0) / _METER_NATS, 1)) * _HALF_CELLS)
    left, right = max(-cells, 0), max(cells, 0)
    empty = [("·" * (_HALF_CELLS - side), "dim") for side in (left, right)]
    return Text.assemble(empty[0], ("█" * left, colour), "│", ("█" * right, colour), empty[1])


@dataclass
class _Row:
    label: str
    score: dict[str, Any] = field(default_factory=dict)


class Board:
    """A renderable for `rich.live.Live`."""

    def __init__(self) -> None:
        self.status = ""
        self._rows: dict[str, _Row] = {}
        self._log: deque[str] = deque(maxlen=_LOG_LINES)

    def reset(self, streams: list[dict[str, Any]]) -> None:
        """Begin again from the daemon's answer to `streams`."""
        self._rows = {
            each["stream"]: _Row(_label(each["stream"], each["source"], each["meta"]), each) for each in streams
        }

    def take(self, event: Event) -> None:
        if not event.stream or len(self._rows) > _MOST_ROWS:
            return
        row = self._rows.setdefault(event.stream, _Row(event.stream))
        if isinstance(event, events.Start):
            row.label = _label(event.stream, event.source, event.meta)
        elif isinstance(event, events.Score | events.Decision):
            row.score = row.score | vars(event)
        elif isinstance(event, events.End):
            del self._rows[event.stream]
        if line := describe(event):
            self._log.append(f"{row.label}  {event.t:5.1f} s  {line}")

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        from rich.table import Table
        from rich.text import Text

        table, rows = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0)), list(self._rows.values())
        table.add_column("stream")  # The only one that may wrap, so the only one that rich narrows.
        table.add_column("claim", no_wrap=True, max_width=12)
        table.add_column("speech", justify="right", no_wrap=True)
        table.add_column("  other ◂ │ ▸ claimed", no_wrap=True, min_width=2 * _HALF_CELLS + 1)
        table.add_column("LLR", justify="right", no_wrap=True, min_width=4)
        table.add_column("state", no_wrap=True, min_width=len("inconclusive"))
        shown = rows[: max(console.height - _LOG_LINES - 5, 1)]
        for row in shown:
            score, state = row.score, row.score.get("state", "undecided")
            table.add_row(
                Text(row.label, no_wrap=True, overflow="ellipsis"),
                Text(printable(score.get("speaker") or "-")),
                f"{score.get('speech_s', 0):.0f} s",
                _meter(score.get("llr"), _COLOURS[state]),
                _signed(score.get("llr")),
                Text((score.get("reason") or state).replace("_", " "), _COLOURS[state]),
            )
        if self.status:
            yield Text(self.status, "bold")
        yield table if rows else Text("No stream is open.", "dim")
        if len(rows) > len(shown):
            yield Text(f"and {len(rows) - len(shown)} more", "dim")
        yield from (Text(line, no_wrap=True, overflow="ellipsis") for line in ("", *self._log))


def _label(stream: str, source: str, meta: dict[str, Any]) -> str:
    fallback = PurePath(str(meta["path"])).name if "path" in meta else source
    known_as = next((meta[key] for key in ("call_id", "sender", "device") if key in meta), fallback)
    return printable(f"{stream.rpartition('-')[2]} {known_as} {meta.get('leg', '')}".strip())
