"""`earwitness watch`"""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from earwitness.cli.meters import Board, describe
from earwitness.cli.options import ConfigOption, JsonOption
from earwitness.cli.terminal import console, note, print_json
from earwitness.errors import DaemonError
from earwitness.pipeline.events import Event

if TYPE_CHECKING:
    from earwitness.service.client import Client


def watch(config: ConfigOption = None, json: JsonOption = False) -> None:
    """Show a running daemon's streams and decisions, live. Ctrl-C stops."""
    from earwitness.service.client import Client

    with Client.from_config(config) as client, suppress(KeyboardInterrupt):
        client.subscribe()
        if not json and sys.stdout.isatty():
            _show_board(client)
        complaint = None
        while True:
            try:
                print_events(client.events(), json)
            except DaemonError as error:
                if complaint != str(error):
                    note(f"waiting: {error}")
                complaint = str(error)


def print_events(events: Iterable[Event], json: bool) -> None:
    for event in events:
        if json:
            print_json(event.to_wire())
        elif line := describe(event):
            print(f"{event.stream}  {event.t:6.1f} s  {line}", flush=True)


def _show_board(client: "Client") -> None:
    from rich.live import Live

    board, client.timeout_s = Board(), 1
    board.status = f"Waiting for `earwitness serve` on {client.publish}"
    with Live(board, console=console(), refresh_per_second=8):
        while True:
            try:
                for count, event in enumerate(client.events()):
                    if count == 0:
                        board.status = f"Watching {client.publish}"
                        with suppress(DaemonError):  # A listener may have no right to ask.
                            board.reset(client.streams())
                    board.take(event)
            except DaemonError as error:
                board.status = f"Waiting: {error}"
                board.reset([])
