"""Error rates on families of line and codec that no model is fitted on. Needs ffmpeg (with Speex) and sox (with AMR).

Enrolment is the first 30 s of a recording, and tests are its last three stretches of 10 s. Each recording has a line of
its own.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soxr

from benchmarks.accuracy.error_rates import HEADER, Condition, peer_embedder
from benchmarks.accuracy.trials import chosen_recordings, name_of, write_condition
from benchmarks.run import Run
from benchmarks.speech import ENROLMENT_S, TEST_S, write_wav
from benchmarks.tables import Table
from earwitness.arrays import F32, Array
from earwitness.dsp.columns import RATE_HZ, WIDE_RATE_HZ
from earwitness.lab.corpus import read_noises
from earwitness.lab.parallel import seeded

TESTS = 3

FFMPEG = "ffmpeg -v error"
RAW = f"-f s16le -ar {RATE_HZ} -ac 1"
SOX_RAW = f"-t s16 -r {RATE_HZ} -c 1"
CODECS = {  # Coder and decoder.
    "amr-4.75k": (f"sox {SOX_RAW} - -t amr-nb -C 0 -", f"sox -t amr-nb - {SOX_RAW} -"),
    "amr-12.2k": (f"sox {SOX_RAW} - -t amr-nb -C 7 -", f"sox -t amr-nb - {SOX_RAW} -"),
    "g723.1": (f"{FFMPEG} {RAW} -i - -b:a 6300 -f g723_1 -", f"{FFMPEG} -f g723_1 -i - {RAW} -"),
    "speex-8k": (f"{FFMPEG} {RAW} -i - -c:a libspeex -b:a 8000 -f ogg -", f"{FFMPEG} -i - {RAW} -"),
}
EFFECTS = {  # None of these is in earwitness.lab.simulation.lines.
    "none": "anull",
    "noise suppression": "afftdn=nr=12:nf=-40",
    "gain control": "acompressor=threshold=0.02:ratio=6:attack=5:release=200:makeup=3",
    "line echo": "aecho=1:1:60:0.15",
}


def through_line(audio: F32, noise: F32, rng: np.random.Generator) -> Array:
    noise = np.resize(noise, len(audio))
    mixed = 0.04 * (audio / audio.std() + noise / noise.std() * 10 ** (-rng.uniform(12, 30) / 20))
    filters = [
        f"highpass={rng.uniform(150, 400):.0f}",
        *(f"equalizer=f={rng.uniform(300, 3400):.0f}:t=o:w=1:g={rng.normal(0, 4):.1f}" for _ in range(3)),
        EFFECTS[rng.choice(list(EFFECTS))],
    ]
    data = (soxr.resample(mixed, WIDE_RATE_HZ, RATE_HZ).clip(-1, 1) * 32767).astype("<i2").tobytes()
    for command in (f"{FFMPEG} {RAW} -i - -af {','.join(filters)} {RAW} -", *CODECS[rng.choice(list(CODECS))]):
        data = subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout
    return np.frombuffer(data, "<i2")


def write_trials(run: Run, folder: Path) -> None:
    noises, enrolments, tests = read_noises(run.noise) or [seeded("hiss").normal(size=WIDE_RATE_HZ * TEST_S)], {}, {}
    for recording in chosen_recordings(run):
        audio, rng = recording.audio(), seeded("unseen", recording.key)
        enrolment_size, test_size = ENROLMENT_S * WIDE_RATE_HZ, TEST_S * WIDE_RATE_HZ
        if len(audio) < enrolment_size + test_size:
            continue
        audio = np.concatenate([audio[:enrolment_size], audio[-TESTS * test_size :]])
        heard = through_line(audio, noises[rng.integers(len(noises))], rng)
        for at, samples in enumerate(np.split(heard, (ENROLMENT_S + TEST_S * np.arange(TESTS)) * RATE_HZ)):
            path = write_wav(folder / f"{name_of(recording)}-{at}.wav", samples, RATE_HZ)
            (tests if at else enrolments)[path] = recording
    write_condition(folder, "unseen", enrolments, tests)


def measure(run: Run) -> Iterator[Table]:
    write_trials(run, folder := run.scratch / "unseen")
    condition = Condition.read(folder, "unseen")
    rows = [[system, *condition.cells(condition.scores(run, system)["llr"])] for system in run.systems]
    if run.peer:
        rows.append(["The peer", condition.peer_cell(peer_embedder(run)), "", ""])
    yield Table("unseen", ["Unseen lines", *HEADER], rows, f"There are {condition.counts()}.")
