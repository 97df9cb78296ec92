"""Seeing who is enrolled, and what was done to them."""

import time
from contextlib import closing
from dataclasses import asdict
from typing import Annotated

import typer

from earwitness.cli.opening import open_store
from earwitness.cli.options import ConfigOption, JsonOption
from earwitness.cli.terminal import note, print_json, print_table
from earwitness.errors import DataError


def _when(unix_time: float | None, form: str = "%Y-%m-%d %H:%M") -> str:
    return "never" if unix_time is None else time.strftime(form, time.localtime(unix_time))


def list_speakers(config: ConfigOption = None, json: JsonOption = False) -> None:
    """List everybody who is enrolled."""
    with closing(open_store(config)) as store:
        speakers = store.speakers()
    if json:
        print_json([vars(speaker) for speaker in speakers])
    elif speakers:
        rows = [
            [s.name, f"{s.speech_s:.0f} s", "kept" if s.has_audio else "not kept", _when(s.updated), _when(s.expires)]
            for s in speakers
        ]
        print_table(["name", "speech", "audio", "updated", "expires"], rows)
    else:
        note("Nobody is enrolled yet; see `earwitness enrol --help`.")


def show(name: str, config: ConfigOption = None, json: JsonOption = False) -> None:
    """Show what is stored about a speaker."""
    with closing(open_store(config)) as store:
        dossier = store.dossier(name)
    speaker = dossier.speaker
    audio = [{"duration_s": round(len(clip.samples) / clip.rate, 2), "rate": clip.rate} for clip in dossier.clips]
    if json:
        return print_json(asdict(speaker) | {"clips": audio, "watchlists": dossier.watchlists, "vpa": dossier.vpa})
    rows = [
        ["id", speaker.id],
        ["speech", f"{speaker.speech_s:.1f} s"],
        ["audio", ", ".join(f"{clip['duration_s']:.1f} s at {clip['rate']} Hz" for clip in audio) or "not kept"],
        ["enrolled", _when(speaker.created)],
        ["updated", _when(speaker.updated)],
        ["expires", _when(speaker.expires)],
        ["consent", speaker.consent or "none noted"],
        ["watchlists", ", ".join(dossier.watchlists) or "none"],
        ["VPA", ", ".join(f"{setting} {rating}" for setting, rating in (dossier.vpa or {}).items()) or "none"],
    ]
    return print_table(["name", speaker.name], rows)


def audit(
    name: Annotated[str | None, typer.Argument(help="Only this enrolled speaker's entries.")] = None,
    speaker_id: Annotated[str | None, typer.Option("--id", help="Only those of this id, as `remove` printed.")] = None,
    last: Annotated[int | None, typer.Option(min=1, max=10**9, help="Only the latest so many.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Show who changed or exported what, and when."""
    if name is not None and speaker_id is not None:
        raise DataError("give either a name or --id")
    with closing(open_store(config)) as store:
        entries = store.audit_log(speaker_id if name is None else store.speaker(name).id, last)
    if json:
        print_json([vars(entry) for entry in entries])
    elif entries:
        rows = [[_when(e.time, "%Y-%m-%d %H:%M:%S"), e.action, e.name or e.speaker_id or "", e.actor] for e in entries]
        print_table(["time", "action", "speaker", "by"], rows)
    else:
        note("There are no such entries.")
