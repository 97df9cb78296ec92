"""`earwitness vpa`"""

import itertools
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from earwitness.cli.opening import needing_extra, open_store
from earwitness.cli.options import ConfigOption, JsonOption
from earwitness.cli.terminal import print_json, print_table, some_of
from earwitness.errors import DataError
from earwitness.inputs import vpa

if TYPE_CHECKING:
    from earwitness.store.speakers import Store

MOST_COMPARED_SPEAKERS = 300

app = typer.Typer(help="Import, show and compare listeners' vocal profile ratings.", no_args_is_help=True)


def stored_profile(store: "Store", name: str) -> vpa.Profile:
    if (ratings := store.vpa(name)) is None:
        raise DataError(f"{name!r} has no vocal profile; `earwitness vpa import` adds one")
    return vpa.Profile(name, ratings, f"the stored profile of {name!r}")


@app.command("import")
def import_(
    sheets: Annotated[list[Path], typer.Argument(help="CSV or xlsx, with speakers in rows or in columns.")],
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Put ratings onto enrolled speakers, in place of any they had: all of them, or none."""
    with needing_extra("lab"):
        ratings = vpa.read_sheet(*sheets)
    with closing(open_store(config)) as store:
        ratings = _as_enrolled(ratings, [speaker.name for speaker in store.speakers()])
        store.set_vpa(ratings)
    settings = list(next(iter(ratings.values())))
    if json:
        print_json({"imported": list(ratings), "settings": settings})
    else:
        print(f"Imported {len(settings)} settings for {some_of(list(ratings))}.")


def _as_enrolled(ratings: dict[str, vpa.Ratings], enrolled: list[str]) -> dict[str, vpa.Ratings]:
    """Forgive a name's letter case, where only one speaker can be meant on either side."""
    rated_counts, enrolled_counts = (Counter(map(str.casefold, names)) for names in (ratings, enrolled))
    spellings = {
        name.casefold(): name
        for name in enrolled
        if rated_counts[name.casefold()] == enrolled_counts[name.casefold()] == 1
    }
    return {spellings.get(name.casefold(), name): each for name, each in ratings.items()}


@app.command()
def show(name: str, config: ConfigOption = None, json: JsonOption = False) -> None:
    """Show a speaker's ratings."""
    with closing(open_store(config)) as store:
        ratings = stored_profile(store, name).ratings
    if json:
        print_json({"speaker": name, "ratings": ratings})
    else:
        print_table(["setting", name], [[setting, str(rating)] for setting, rating in ratings.items()])


@app.command()
def compare(
    names: Annotated[list[str] | None, typer.Argument(help="By default everybody; one name, against the rest.")] = None,
    sheets: Annotated[list[Path] | None, typer.Option("--sheet", help="Use this sheet, not the store.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """List the distance between each pair of profiles, nearest first, with exact and close matches."""
    names = list(dict.fromkeys(names or ()))
    ratings = _from_sheets(sheets, names) if sheets else _from_store(config, names)
    chosen = names if len(names) > 1 else list(ratings)
    if len(chosen) < 2:
        raise DataError(f"comparing needs two speakers with vocal profiles, and there are {len(chosen)}")
    if len(names) != 1 and len(chosen) > MOST_COMPARED_SPEAKERS:
        raise DataError(f"all pairs of at most {MOST_COMPARED_SPEAKERS} speakers can be listed; name one, or some")
    pairs = itertools.product(names, chosen) if len(names) == 1 else itertools.combinations(chosen, 2)
    found = [(one, other, vpa.compare(ratings[one], ratings[other])) for one, other in pairs if one != other]
    found.sort(key=lambda each: each[2].distance)
    if json:
        print_json([{"speakers": [one, other], **asdict(difference)} for one, other, difference in found])
    else:
        rows = [[one, other, f"{each.distance:.2f}", str(each.steps), each.match] for one, other, each in found]
        print_table(["speaker", "speaker", "distance", "steps", "match"], rows)


def _from_sheets(sheets: list[Path], names: list[str]) -> dict[str, vpa.Ratings]:
    with needing_extra("lab"):
        ratings = vpa.read_sheet(*sheets)
    for name in names:
        if name not in ratings:
            raise DataError(f"{name!r} is not rated in {', '.join(map(str, sheets))}")
    return ratings


def _from_store(config: Path | None, names: list[str]) -> dict[str, vpa.Ratings]:
    with closing(open_store(config)) as store:
        if len(names) < 2:
            names = [*names, *(speaker.name for speaker in store.speakers() if store.vpa(speaker.name))]
        profiles = [stored_profile(store, name) for name in names]
    vpa.check_same_settings(profiles)
    return {profile.speaker: profile.ratings for profile in profiles}
