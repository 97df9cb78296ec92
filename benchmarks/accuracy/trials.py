"""Trial lists and whole calls, made from the corpus with the project's own line simulator.

A condition is CONDITION.enrol.tsv (speaker, path) and CONDITION.trials.tsv (speaker, path, label), where a label is
target or nontarget. calls.tsv (speaker, path, kind, handover_s) claims the speakers of handset.enrol.tsv, and a kind is
genuine, impostor or takeover. `--trials` names a folder of the same form.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.run import BenchmarkError, Run
from benchmarks.speech import ENROLMENT_S, TEST_S, opening, returning_speakers, write_list, write_wav
from earwitness.arrays import F32
from earwitness.dsp.columns import WIDE_RATE_HZ
from earwitness.lab.corpus import Recording, read_noises
from earwitness.lab.parallel import seeded
from earwitness.lab.simulation.lines import simulate

CONDITIONS = {  # The enrolment's line, and the test's.
    "mic": ("mic", "mic"),
    "phone": ("phone", "phone"),
    "handset": ("handset", "handset"),
    "cross": ("mic", "handset"),
    "short": ("handset", "short"),
}
CALL_S, SHORT_S, HANDOVER_S, INTRUDER_S = 90, 3, 40, 30
_RECORDINGS_EACH, _FALSE_CLAIMS = 3, 4

Clips = dict[Path, Recording]


def chosen_recordings(run: Run) -> list[Recording]:
    speakers = list(returning_speakers(run).values())[: run.sizes.accuracy_speakers]
    return [recording for own in speakers for recording in own[:_RECORDINGS_EACH]]


def name_of(recording: Recording) -> str:
    return f"{recording.speaker}-{recording.name}"


def write_condition(folder: Path, condition: str, enrolments: Clips, tests: Clips) -> None:
    """Tests come from other recordings than the enrolment's, and impostors share the target's sex."""
    trials = [
        (name_of(known), path, "target" if known.speaker == test.speaker else "nontarget")
        for known in enrolments.values()
        for path, test in tests.items()
        if test != known and test.sex == known.sex
    ]
    if len({label for *_, label in trials}) < 2:
        raise BenchmarkError("trials need two speakers of one sex, and two recordings of 40 s or more by one of them")
    enrolled = [(name_of(known), path) for path, known in enrolments.items()]
    write_list(folder / f"{condition}.enrol.tsv", ["speaker", "path"], enrolled)
    write_list(folder / f"{condition}.trials.tsv", ["speaker", "path", "label"], trials)


def _write_trials(folder: Path, recordings: Sequence[Recording], noises: list[F32]) -> list[Recording]:
    """Returns the recordings that were long enough."""
    enrolments, tests = defaultdict(dict), defaultdict(dict)
    for recording in recordings:
        audio, name = opening(recording, CALL_S), name_of(recording)
        if len(audio) < (ENROLMENT_S + TEST_S) * WIDE_RATE_HZ:
            continue
        lines = {
            "mic": (audio, WIDE_RATE_HZ),
            "phone": simulate(audio, "clean_phone", seeded("one line for all"), []),
            "handset": simulate(audio, "handset", seeded("trials", name), noises),
        }
        for line, (samples, rate) in (lines | {"short": lines["handset"]}).items():
            enrolments[line][write_wav(folder / line / f"{name}.wav", samples[: ENROLMENT_S * rate], rate)] = recording
            for start_s in range(ENROLMENT_S, round(len(samples) / rate) - TEST_S + 1, TEST_S):
                clip = samples[start_s * rate :][: (SHORT_S if line == "short" else TEST_S) * rate]
                tests[line][write_wav(folder / line / f"{name}-{start_s}.wav", clip, rate)] = recording
    for condition, (known_line, test_line) in CONDITIONS.items():
        write_condition(folder, condition, enrolments[known_line], tests[test_line])
    return list(enrolments["handset"].values())


def _write_calls(folder: Path, recordings: Sequence[Recording], noises: list[F32]) -> None:
    """A call is heard under a true claim and under false ones, and again with another talker taking over."""
    rows = []
    for recording in recordings:
        rng, name, audio = seeded("calls", recording.key), name_of(recording), opening(recording, CALL_S)
        own = [each for each in recordings if each.speaker == recording.speaker and each != recording]
        others = [each for each in recordings if each.speaker != recording.speaker and each.sex == recording.sex]
        if not own or not others or len(audio) < CALL_S * WIDE_RATE_HZ:
            continue
        turns = audio[: HANDOVER_S * WIDE_RATE_HZ], opening(others[rng.integers(len(others))], INTRUDER_S)
        whole, taken = (
            write_wav(folder / "calls" / f"{name}-{kind}.wav", *simulate(said, "handset", seeded("call", name), noises))
            for kind, said in (("whole", audio), ("taken", np.concatenate([turn / turn.std() / 20 for turn in turns])))
        )
        owner = name_of(own[rng.integers(len(own))])
        rows += [(owner, whole, "genuine", ""), (owner, taken, "takeover", HANDOVER_S)]
        rows += [(name_of(others[at]), whole, "impostor", "") for at in rng.permutation(len(others))[:_FALSE_CLAIMS]]
    write_list(folder / "calls.tsv", ["speaker", "path", "kind", "handover_s"], rows)


def _make(run: Run, folder: Path) -> None:
    noises = read_noises(run.noise)
    _write_calls(folder, _write_trials(folder, chosen_recordings(run), noises), noises)


def trials_folder(run: Run) -> Path:
    return run.trials or run.once("trials", partial(_make, run))


def trials_origin(run: Run) -> str:
    if run.trials:
        return "The lists and their audio were given with `--trials`."
    return "The lines are from the project's own simulator, which training uses too."
