"""The commands that read files, each on a small input and a large one, with the built-in scorers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peer import PeerClock
from benchmarks.run import BUILT_IN, Run
from benchmarks.speech import ENROLMENT_S, TEST_S, callers, write_list, write_wav
from benchmarks.speed.subsets import link_subset
from benchmarks.speed.timing import HEADER, time_command
from benchmarks.tables import Table
from earwitness.dsp.columns import RATE_HZ, WIDE_RATE_HZ

_LONG_SHARE = 1 / 12  # Of the longest input, for `enrol` and `compare`.


@dataclass(frozen=True)
class Case:
    described: str
    arguments: list[object]
    audio_s: float | None = None
    """For the commands whose work the peer could do."""
    is_small: bool = False


def length(seconds: float) -> str:
    return f"{seconds:g} s" if seconds < 120 else f"{seconds / 60:g} minutes"


def one_talker_cases(run: Run, folder: Path) -> Iterator[Case]:
    """Wideband WAV files. A long one repeats its recording."""
    caller, longest_s = callers(run)[0], 60 * run.sizes.long_minutes
    long_s = max(_LONG_SHARE * longest_s, ENROLMENT_S)

    def wav(role: str, seconds: float) -> Path:
        return write_wav(folder / f"{role}-{seconds}.wav", caller.audio(role, seconds, WIDE_RATE_HZ))

    for name, seconds, is_small in (("brief", ENROLMENT_S, True), ("long", long_s, False)):
        yield Case(length(seconds), ["enrol", name, wav("enrolment", seconds), "--replace"], seconds, is_small)
    for seconds, is_small in ((TEST_S, True), (longest_s, False)):
        yield Case(length(seconds), ["verify", "brief", wav("call", seconds)], seconds, is_small)
    for known_s, questioned_s, is_small in ((ENROLMENT_S, TEST_S, True), (long_s, long_s, False)):
        files, report = (wav("enrolment", known_s), wav("call", questioned_s)), folder / "comparison.html"
        described = f"{length(known_s)} against {length(questioned_s)}"
        yield Case(described, ["compare", *files, "--one-talker", "-o", report], known_s + questioned_s, is_small)


def score_case(run: Run, folder: Path, is_small: bool) -> Case:
    """Every speaker against every clip, on handsets."""
    chosen, clip_count = (callers(run)[:1], 1) if is_small else (callers(run), max(run.sizes.call_seconds // TEST_S, 1))
    clips = [
        write_wav(folder / f"{caller.speaker}-{at}.wav", clip, RATE_HZ)
        for caller in chosen
        for at, clip in enumerate(np.split(caller.call(clip_count * TEST_S), clip_count))
    ]
    enrolments = [(caller.speaker, caller.file("enrolment", RATE_HZ)) for caller in chosen]
    trials = [(caller.speaker, clip) for caller in chosen for clip in clips]
    arguments = ["score", "-o", folder / "scores.tsv"]
    for kind, rows in (("enrol", enrolments), ("trials", trials)):
        arguments += [f"--{kind}", write_list(folder / f"{kind}.tsv", ["speaker", "path"], rows)]
    audio_s = ENROLMENT_S * len(chosen) + TEST_S * len(clips)
    return Case(
        f"{'1 trial' if is_small else f'{len(trials):,} trials'}, {length(audio_s)}", arguments, audio_s, is_small
    )


def cases(run: Run, folder: Path) -> Iterator[Case]:
    yield from one_talker_cases(run, folder)
    for is_small in (True, False):
        yield score_case(run, folder, is_small)
    for count in run.sizes.evaluate_speakers:
        corpus = folder / f"corpus-{count}"
        yield Case(link_subset(run, corpus, count), ["evaluate", corpus, "-o", folder / "evaluation.html"])


def measure(run: Run) -> Iterator[Table]:
    peer, rows, folder = PeerClock(run), [], run.scratch / "commands"
    config = run.config(BUILT_IN, folder)
    for case in cases(run, folder):
        timed = partial(time_command, [*case.arguments, "-c", config], run.sizes.repeats if case.is_small else 1)
        cost = peer.beside(timed) if case.audio_s else timed()
        times_peer = peer.times(case.audio_s / cost.cpu_s) if case.audio_s else ""
        rows.append([f"`{case.arguments[0]}`", case.described, *cost.cells(), times_peer])
    note = f"Small inputs give the median of {run.sizes.repeats} runs, but for `evaluate`. {peer.note()}"
    yield Table("commands", ["Command", "Input", *HEADER, "Times the peer"], rows, note)
