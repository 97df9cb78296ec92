"""The options that say which audio to use."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from earwitness.errors import EarwitnessError

if TYPE_CHECKING:
    from earwitness.arrays import F32
    from earwitness.inputs.microphone import Microphone
    from earwitness.inputs.selection import Selection

_PER_FILE = " Give it once for all files, or once for each in order."
_SPANS_HELP = "Use only these times: `0-12.5,1:30-2:00`, or `FILE.TextGrid:TIER[:LABEL]`, or `all`."

MicOption = Annotated[bool, typer.Option("--mic", help="Listen to a microphone instead of a file.")]
DeviceOption = Annotated[str | None, typer.Option(help="The microphone's number, or part of its name.")]
ChannelOption = Annotated[int | None, typer.Option(help="Use only this channel, counted from 1.")]
ChannelsOption = Annotated[
    list[int] | None, typer.Option("--channel", help=f"Use only this channel, from 1; a mono file's is 1.{_PER_FILE}")
]
SpanOption = Annotated[str | None, typer.Option("--spans", help=_SPANS_HELP)]
SpansOption = Annotated[list[str] | None, typer.Option("--spans", help=_SPANS_HELP + _PER_FILE)]


def select(file: Path, channel: int | None, spans: str | None) -> "Selection":
    from earwitness.inputs.selection import Selection
    from earwitness.inputs.spans import parse_spans

    return Selection(file, channel, () if spans in (None, "all") else parse_spans(str(spans)))


def select_each(files: list[Path], channels: list[int] | None, spans: list[str] | None) -> list["Selection"]:
    for option, values in (("--channel", channels), ("--spans", spans)):
        if values and len(values) not in (1, len(files)):
            raise EarwitnessError(
                f"{option} was given {len(values)} times for {len(files)} files; give it once or for each"
            )
    return [
        select(file, channels[at % len(channels)] if channels else None, spans[at % len(spans)] if spans else None)
        for at, file in enumerate(files)
    ]


def check_one_input(has_file: bool, mic: bool) -> None:
    if has_file == mic:
        raise EarwitnessError("give the speaker's name, and then either an audio file or --mic")


def listen(microphone: "Microphone") -> Iterator[tuple["F32", int]]:
    """Samples as they come, each with the count lost before them. Ctrl-C ends it."""
    try:
        while True:
            time.sleep(0.05)
            yield microphone.read()
    except KeyboardInterrupt:
        return
