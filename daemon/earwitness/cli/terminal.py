"""What commands print: results on standard output, and notes and progress on standard error."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

    from earwitness.lab.parallel import Progress, Report


def console(stderr: bool = False) -> "Console":
    """Names and paths are printed as they are, never read as markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def note(message: str) -> None:
    print(message, file=sys.stderr)


def warn(message: str) -> None:
    note(f"warning: {message}")


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def some_of(names: list[str]) -> str:
    return ", ".join(names) if 0 < len(names) <= 10 else f"{len(names)} speakers"


def print_names(what: str, names: list[str], as_json: bool) -> None:
    if as_json:
        print_json({what.replace(" ", "_"): names})
    else:
        print(f"{what.capitalize()}: {some_of(names)}.")


def print_table(header: list[str], rows: list[list[str]]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table)


@contextmanager
def showing_progress(transient: bool = False) -> Iterator["Progress"]:
    """A bar for each step on a terminal, and a line for each step elsewhere. Both go to standard error."""
    if not sys.stderr.isatty():

        def announce(step: str) -> "Report":
            if not transient:
                note(f"{step}...")
            return lambda _share_done: None

        yield announce
        return

    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=console(stderr=True), transient=transient, redirect_stdout=sys.stdout.isatty()
    ) as bars:

        def begin(step: str) -> "Report":
            for earlier in bars.task_ids:
                bars.update(earlier, total=1, completed=1)
            task = bars.add_task(step, total=None)
            return lambda share_done: bars.update(task, total=1, completed=share_done)

        yield begin
        for task in bars.task_ids:
            bars.update(task, total=1, completed=1)
