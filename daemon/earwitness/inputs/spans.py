"""Spans of time, as users give them: ranges, or the intervals of a tier in a Praat TextGrid."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from earwitness.errors import DataError
from earwitness.inputs.tables import read_text

Span = tuple[float, float]
_Interval = tuple[float, float, str]

_TIME = re.compile(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)")
_TEXTGRID = re.compile(r"(?P<file>.*?\.textgrid)(:(?P<choice>.*))?", re.IGNORECASE | re.DOTALL)
# Long and short TextGrids are one sequence of quoted texts and free-standing numbers; all else in them is comment.
_TOKEN = re.compile(r'"((?:[^"]|"")*+)"|(?<![^\s=])(-?\d[\d.e+-]*+)(?!\S)|![^\n]*')


def parse_spans(text: str) -> list[Span]:
    """Ranges such as `0-12.5,1:30-2:00`, or `FILE.TextGrid:TIER[:LABEL]` for a tier's labelled intervals."""
    if named := _TEXTGRID.fullmatch(text):
        return _labelled_spans(Path(named["file"]), unicodedata.normalize("NFC", named["choice"] or ""))
    ranges = [[time.strip() for time in re.split("[-\N{EN DASH}]", part)] for part in text.split(",")]
    if not all(len(times) == 2 and all(map(_TIME.fullmatch, times)) for times in ranges):
        raise DataError(
            f"cannot read the spans {text!r}; expected ranges such as 0-12.5,1:30-2:00, or FILE.TextGrid:TIER[:LABEL]"
        )
    spans = [(_seconds(start), _seconds(end)) for start, end in ranges]
    for (start, end), (start_s, end_s) in zip(ranges, spans, strict=True):
        if end_s <= start_s:
            raise DataError(f"the span {start}-{end} must end after it starts")
    return spans


def textgrid_named_in(text: str) -> Path | None:
    """The file that `parse_spans` reads for this text, if any."""
    return Path(named["file"]) if (named := _TEXTGRID.fullmatch(text)) else None


def _seconds(text: str) -> float:
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def _labelled_spans(path: Path, choice: str) -> list[Span]:
    tiers = _read_tiers(path)
    names = [name for name, _ in tiers]
    # A tier's own name may hold a colon.
    name = max((name for name in names if f"{choice}:".startswith(f"{name}:")), key=len, default=None)
    if name is None:
        problem = f"no interval tier is called {choice.partition(':')[0]!r}" if choice else "add :TIER to its name"
        raise DataError(f"{path}: {problem}; its interval tiers are {_listed(names)}")
    if names.count(name) > 1:
        raise DataError(f"{path}: {names.count(name)} tiers are called {name!r}; rename all but one")
    wanted, intervals = choice[len(name) + 1 :].strip(), [each for each in dict(tiers)[name] if each[2]]
    spans = [(start_s, end_s) for start_s, end_s, label in intervals if wanted in ("", label)]
    if not spans:
        labels = f" {wanted!r}; its labels are {_listed([label for *_, label in intervals])}" if intervals else ""
        raise DataError(f"{path}: no interval of the tier {name!r} is labelled{labels}")
    return spans


def _listed(texts: list[str]) -> str:
    distinct = [repr(text[:40]) for text in dict.fromkeys(texts)]
    return ", ".join(distinct[:10] + ["..."] * (len(distinct) > 10)) or "none"


def _read_tiers(path: Path) -> list[tuple[str, list[_Interval]]]:
    """The interval tiers, by name."""
    found = _TOKEN.finditer(unicodedata.normalize("NFC", read_text(path)))
    tokens = (token[token.lastindex].replace('""', '"').strip() for token in found if token.lastindex)
    tiers = []
    try:
        _, kind, _, _, tier_count = _take(tokens, 5)
        if kind != "TextGrid":
            raise ValueError
        for _ in range(int(tier_count)):
            kind, name, _, _, size = _take(tokens, 5)
            entries = [_take(tokens, 3 if kind == "IntervalTier" else 2) for _ in range(int(size))]
            if kind == "IntervalTier":
                tiers.append((name, [(float(start), float(end), label) for start, end, label in entries]))
    except (ValueError, StopIteration):
        raise DataError(f"{path}: not a whole TextGrid; save it from Praat as a text file") from None
    return tiers


def _take(tokens: Iterator[str], count: int) -> list[str]:
    return [next(tokens) for _ in range(count)]
