"""Vocal profile analysis: listeners' ratings of long-term vocal settings (French and others, 2015).

Ratings are imported and never estimated. A sheet's own labels name the settings.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from earwitness.errors import DataError
from earwitness.inputs.spreadsheets import Grid, read_grids

HIGHEST_RATING = 6
CLOSE_STEPS = 2

Ratings = dict[str, int]
"""By setting, in lower case."""

_HEADER_WITHIN_ROWS = 20
_SPEAKERS = re.compile(r"((speaker|talker|subject|participant|sample)s?( ?(id|name|number|no\.?))?|name|id)")
_SETTINGS = re.compile(r"(vpa |vocal )?(setting|dimension|feature|parameter)s?")
_REMARKS = re.compile(
    r"(note|comment|remark|listener|rater|total)s?|date|sex|gender|age|category|group|sum|mean|file|id|index|no\.|#"
)
_VOCAL_TRACT = re.compile(
    r"\b(lips?|jaw|tongue|tract|tension)\b|labi[ao]|mandib|lingual|[lh]aryn[gx]|nasal|creak|whisp"
)


@dataclass(frozen=True)
class Difference:
    distance: float  # Euclidean.
    steps: int  # Of the scale, over all settings.
    match: Literal["exact", "close", "none"]


@dataclass(frozen=True)
class Profile:
    """One speaker's ratings, with where they came from."""

    speaker: str
    ratings: Ratings
    source: str
    places: dict[str, str] | None = None  # Of each setting's label, for a profile from a sheet.


def compare(first: Ratings, second: Ratings) -> Difference:
    """They must have the same settings: see `check_same_settings`."""
    gaps = [abs(rating - second[setting]) for setting, rating in first.items()]
    steps = sum(gaps)
    return Difference(math.hypot(*gaps), steps, "exact" if steps == 0 else "close" if steps <= CLOSE_STEPS else "none")


def check_same_settings(profiles: Sequence[Profile]) -> None:
    for later in profiles[1:]:
        for one, other in ((later, profiles[0]), (profiles[0], later)):
            for setting in one.ratings:
                if setting not in other.ratings:
                    raise DataError(
                        f"{one.places[setting] if one.places else one.source}: the setting {setting!r} is not in "
                        f"{other.source}; ratings can be compared only on the same settings"
                    )


def read_sheet(*paths: Path) -> dict[str, Ratings]:
    """Ratings by speaker, from one sheet or from several with the same settings."""
    profiles: dict[str, Profile] = {}
    for profile in (profile for path in paths for profile in read_profiles(path)):
        if (earlier := profiles.setdefault(profile.speaker, profile)) is not profile:
            raise DataError(f"{profile.source}: {profile.speaker!r} is rated in {earlier.source} too; keep one")
    check_same_settings(list(profiles.values()))
    return {speaker: profile.ratings for speaker, profile in profiles.items()}


def read_profiles(path: Path) -> list[Profile]:
    """From a CSV file, or from every tab of a workbook that holds ratings."""
    profiles = [profile for grid in read_grids(path) for profile in _profiles(grid)]
    if not profiles:
        raise DataError(
            f"{path}: found no ratings; expected a header row that begins with `speaker` and names the settings, "
            "or begins with `setting` and names the speakers"
        )
    return profiles


class _Label(NamedTuple):
    text: str
    row: int
    column: int


def _plain(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().replace("_", " ").split())


def _corner(grid: Grid) -> _Label | None:
    """Where the header row meets the column of row labels."""
    top = [(at, row) for at, row in grid.rows.items() if len(row) > 1][:_HEADER_WITHIN_ROWS]
    cells = [_Label(_plain(text), at, column) for at, row in top for column, text in row.items()]
    named = [cell for cell in cells if _SPEAKERS.fullmatch(cell.text) or _SETTINGS.fullmatch(cell.text)]
    if named:
        return max(named, key=lambda cell: (len(grid.rows[cell.row]), cell.text != "id"))
    if not top:
        return None
    _, widest = max(top, key=lambda each: len(each[1]))
    header = next((at for at, row in grid.rows.items() if max(row) >= max(widest)))
    has_names = not _VOCAL_TRACT.search(_plain(grid.rows[header].get(min(widest), "")))
    return _Label("", header, min(widest)) if has_names else None


def _vocal_share(labels: Sequence[_Label]) -> float:
    return sum(bool(_VOCAL_TRACT.search(_plain(label.text))) for label in labels) / len(labels)


def _profiles(grid: Grid) -> list[Profile]:
    """Empty for a grid that is not a table of ratings, such as a tab of instructions."""
    corner = _corner(grid)
    if corner is None:
        return []
    header = grid.rows[corner.row]
    body = {at: row for at, row in grid.rows.items() if at > corner.row and row != header}
    across = _without_remarks(_Label(text, corner.row, at) for at, text in header.items() if at != corner.column)
    # A label alone in its row is a heading or a footnote. With only one column to fill, it may be a missed rating.
    down = _without_remarks(
        _Label(row.get(corner.column, ""), at, corner.column)
        for at, row in body.items()
        if len(row) > 1 or (corner.column in row and len(across) == 1)
    )
    if not any(body[row.row].get(column.column, "")[:1].isdigit() for row in down for column in across):
        return []

    # People also write `speaker` at the start of a row of names, so the labels outweigh the corner.
    lead = _vocal_share(across) - _vocal_share(down)
    if abs(lead) < 0.3 and not corner.text:
        return []
    speakers_in_rows = lead > 0 if abs(lead) >= 0.3 else bool(_SPEAKERS.fullmatch(corner.text))
    for label in down:
        if not label.text:
            raise DataError(f"{grid.place(label.row, label.column)}: this row of ratings has no name")
        for column in body[label.row]:
            if column > corner.column and column not in header:
                raise DataError(f"{grid.place(label.row, column)}: this column has no name in row {corner.row + 1}")

    speakers, settings = (down, across) if speakers_in_rows else (across, down)
    settings = _distinct(grid, [label._replace(text=_plain(label.text)) for label in settings])
    speakers = _distinct(grid, [each._replace(text=unicodedata.normalize("NFC", each.text)) for each in speakers])
    places = {label.text: grid.place(label.row, label.column) for label in settings}
    return [
        Profile(
            who.text, {each.text: _rating(grid, who, each, speakers_in_rows) for each in settings}, grid.name, places
        )
        for who in speakers
    ]


def _without_remarks(labels: Iterable[_Label]) -> list[_Label]:
    return [label for label in labels if not _REMARKS.fullmatch(_plain(label.text))]


def _distinct(grid: Grid, labels: list[_Label]) -> list[_Label]:
    seen: set[str] = set()
    for label in labels:
        if label.text in seen:
            raise DataError(f"{grid.place(label.row, label.column)}: {label.text!r} is repeated")
        seen.add(label.text)
    return labels


def _rating(grid: Grid, speaker: _Label, setting: _Label, speakers_in_rows: bool) -> int:
    row, column = (speaker.row, setting.column) if speakers_in_rows else (setting.row, speaker.column)
    text = grid.rows[row].get(column, "")
    with suppress(ValueError):
        if (rating := float(text.replace(",", "."))) in range(HIGHEST_RATING + 1):
            return int(rating)
    fault = f"is {text[:40]!r}, not a whole number from 0 to {HIGHEST_RATING}" if text else "is blank; neutral is 0"
    raise DataError(f"{grid.place(row, column)}: {setting.text!r} for {speaker.text!r} {fault}")
