"""`earwitness watchlist`"""

from contextlib import closing
from typing import Annotated

import typer

from earwitness.cli.opening import open_store
from earwitness.cli.options import ConfigOption, JsonOption
from earwitness.cli.terminal import note, print_json, print_table
from earwitness.errors import DataError

app = typer.Typer(help="Keep named lists of speakers to search streams for.", no_args_is_help=True)

ListName = Annotated[str, typer.Argument(metavar="LIST", help="The watchlist's name.")]


def _show(watchlists: dict[str, list[str]], only: str | None, json: bool) -> None:
    from earwitness.store.records import normal_form

    shown = {name: members for name, members in watchlists.items() if only is None or name == normal_form(only)}
    if json:
        print_json(shown)
    elif shown:
        print_table(["watchlist", "speakers"], [[name, ", ".join(members)] for name, members in shown.items()])
    else:
        note(f"The watchlist {only!r} is now gone." if only else "There are no watchlists yet.")


@app.command()
def add(watchlist: ListName, speakers: list[str], config: ConfigOption = None, json: JsonOption = False) -> None:
    """Put enrolled speakers on a list, which is made if need be."""
    with closing(open_store(config)) as store:
        store.add_to_watchlist(watchlist, speakers)
        _show(store.watchlists(), watchlist, json)


@app.command()
def remove(
    watchlist: ListName,
    speakers: Annotated[list[str] | None, typer.Argument(help="By default, the whole list.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Take speakers off a list. They stay enrolled."""
    with closing(open_store(config)) as store:
        store.remove_from_watchlist(watchlist, speakers or None)
        _show(store.watchlists(), watchlist, json)


@app.command("list")
def list_watchlists(
    watchlist: Annotated[str | None, typer.Argument(metavar="[LIST]", help="By default, all.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Show who is on the lists."""
    from earwitness.store.records import normal_form

    with closing(open_store(config)) as store:
        watchlists = store.watchlists()
    if watchlist is not None and normal_form(watchlist) not in watchlists:
        raise DataError(f"there is no watchlist called {watchlist!r}")
    _show(watchlists, watchlist, json)
