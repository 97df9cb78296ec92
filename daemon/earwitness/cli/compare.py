"""`earwitness compare`"""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from earwitness.cli import inputs
from earwitness.cli.opening import announce_compilation, needing_extra, open_store
from earwitness.cli.options import ConfigOption, JsonOption
from earwitness.cli.terminal import note, print_json, print_table, showing_progress, warn
from earwitness.cli.vpa import stored_profile
from earwitness.errors import DataError
from earwitness.inputs import vpa
from earwitness.inputs.spans import textgrid_named_in
from earwitness.outputs import check_writable, replacing

if TYPE_CHECKING:
    from earwitness.lab.comparison.report import Report

_ROLES = ("known", "questioned")
_ENROLLED = "enrolled:"
_CALIBRATION_HELP = "A file from `calibrate -o`, made for this case. Only this allows a verbal conclusion."
_VPA_HELP = "Vocal profile ratings: one SHEET for both, or for each a SHEET, SHEET:SPEAKER or enrolled:NAME."
_ONE_TALKER_HELP = "You have listened, and each side has one talker. A contrary finding is recorded, not refused."


def compare(
    known: Annotated[Path, typer.Argument(help="A recording of the known speaker.")],
    questioned: Annotated[Path, typer.Argument(help="The questioned recording.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The HTML report to write.")] = None,
    channel: inputs.ChannelsOption = None,
    spans: inputs.SpansOption = None,
    calibration: Annotated[Path | None, typer.Option(help=_CALIBRATION_HELP)] = None,
    sheets: Annotated[list[str] | None, typer.Option("--vpa", help=_VPA_HELP)] = None,
    one_talker: Annotated[bool, typer.Option("--one-talker", help=_ONE_TALKER_HELP)] = False,
    case: Annotated[str | None, typer.Option(help="A case reference for the report's heading.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Write a forensic report on two recordings. It weighs the evidence that they are of one speaker."""
    from earwitness.config import load_config

    with needing_extra("lab"):
        from earwitness.lab.comparison import report

        if output:  # matplotlib takes longer to import than a comparison does.
            from earwitness.lab.comparison import page

    sheets = sheets or []
    other_files = [("TextGrid", path) for text in spans or () if (path := textgrid_named_in(text))]
    other_files += [("VPA sheet", _sheet_and_speaker(text)[0]) for text in sheets if not text.startswith(_ENROLLED)]
    if output:
        named = (known, questioned, calibration, config, *(path for _, path in other_files))
        check_writable(output, inputs=[path for path in named if path])
    known_part, questioned_part = inputs.select_each([known, questioned], channel, spans)
    profiles = _choose_profiles(sheets, (known, questioned), config) if sheets else None
    request = report.Request(
        known_part, questioned_part, calibration, profiles, one_talker, case, list(dict.fromkeys(other_files))
    )
    announce_compilation()
    with showing_progress(transient=True) as progress:
        progress("Comparing")
        found = report.compare(load_config(config), request)
    if output:
        with replacing(output) as file:
            file.write(page.render(found))
    for caution in found.cautions:
        warn(caution.message)
    if json:
        print_json(asdict(found))
    else:
        _print_summary(found)
        note(f"Wrote {output}." if output else "Add -o REPORT.html for the full report.")


def _print_summary(report: "Report") -> None:
    ratios = {name: measure.log10_lr for name, measure in report.measures.items()} | {"result": report.log10_lr}
    rows = [[name, "no evidence" if ratio is None else f"{ratio:+z.2f}"] for name, ratio in ratios.items()]
    print_table(["measure", "log10 LR"], rows)
    print(report.statement)
    if report.vpa:
        print(f"Vocal profiles: distance {report.vpa.distance:.2f}, match {report.vpa.match}.")
    reason = "see the warnings" if report.calibration == "case" else "that needs a --calibration made for the case"
    print(report.conclusion or f"No verbal conclusion: {reason}.")


def _sheet_and_speaker(text: str) -> tuple[Path, str | None]:
    """Either may hold a colon, so the sheet is the longest beginning that names a file."""
    parts = text.split(":")
    for count in range(len(parts), 0, -1):
        if (path := Path(":".join(parts[:count]))).is_file():
            return path, ":".join(parts[count:]) or None
    raise DataError(f"{text}: no such sheet")


def _choose_profiles(
    texts: list[str], recordings: tuple[Path, Path], config: Path | None
) -> tuple[vpa.Profile, vpa.Profile]:
    if len(texts) > 2:
        raise DataError(f"--vpa was given {len(texts)} times; give it once for both recordings, or once for each")
    offers = [_offered_profiles(text, config) for text in texts]
    if len(offers) == 1 and len(offers[0]) == 1:
        raise DataError(f"{texts[0]} rates one speaker; give --vpa again for the questioned recording")
    known, questioned = (
        _named_profile(offered, role, recording.stem)
        for offered, role, recording in zip((offers[0], offers[-1]), _ROLES, recordings, strict=True)
    )
    if len(offers) == 1 and len(offers[0]) == 2:
        first, second = offers[0]
        return (second, first) if known is second or questioned is first else (first, second)
    if known is None or questioned is None or known is questioned:
        text, role = (texts[0], "known") if known is None else (texts[-1], "questioned")
        raise DataError(f"{text}: cannot tell which speaker is the {role} one; give --vpa SHEET:SPEAKER for each")
    return known, questioned


def _named_profile(offered: list[vpa.Profile], *names: str) -> vpa.Profile | None:
    matching = [each for each in offered if len(offered) == 1 or each.speaker.casefold() in map(str.casefold, names)]
    return matching[0] if len(matching) == 1 else None


def _offered_profiles(text: str, config: Path | None) -> list[vpa.Profile]:
    if text.startswith(_ENROLLED):
        with closing(open_store(config)) as store:
            return [stored_profile(store, text.removeprefix(_ENROLLED))]
    path, speaker = _sheet_and_speaker(text)
    profiles = [profile for profile in vpa.read_profiles(path) if speaker in (None, profile.speaker)]
    if not profiles:
        raise DataError(f"{path}: {speaker!r} is not rated in it")
    return profiles
