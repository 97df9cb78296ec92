"""Formants on synthetic vowels, and against Praat on real ones."""

import time
from collections.abc import Iterator

import numpy as np
import parselmouth

from benchmarks.run import BenchmarkError, Run
from benchmarks.speech import TEST_S, openings
from benchmarks.tables import Table
from earwitness.arrays import F32, Array
from earwitness.dsp.columns import FRAME_S, HOP, RATE_HZ, WIDE_RATE_HZ
from earwitness.dsp.formants import narrow_formants, wide_formants
from earwitness.dsp.phones import PhoneModels
from earwitness.pipeline.front.frontend import frames_of
from earwitness.pipeline.scoring.model import Model
from support.voices import SPEAKERS, TELEPHONE_BAND_HZ, vowels_of

BANDS = {
    "telephone band": (narrow_formants, RATE_HZ, TELEPHONE_BAND_HZ),
    "wideband": (wide_formants, WIDE_RATE_HZ, (0, np.inf)),
}
WOMEN_ABOVE_HZ = 160
REPEATS = 1000


def row(title: str, measured_hz: Array, reference_hz: Array) -> list[str]:
    found = measured_hz[:, 0] > 0
    errors = abs(measured_hz / reference_hz[:, : measured_hz.shape[1]] - 1)[found]
    cells = [f"{np.nanmedian(each):.1%} ({np.mean(each <= 0.1):.0%})" for each in errors.T]
    return [title, *[*cells, ""][:4], f"{found.mean():.0%}"]


def on_synthetic_vowels() -> Iterator[list[str]]:
    for band, (find, rate, band_hz) in BANDS.items():
        for speaker in SPEAKERS:
            samples, centres, true_hz = vowels_of(speaker, rate, band_hz)
            yield row(f"Synthetic {speaker}, {band}", find(samples, centres).reshape(len(true_hz), -1), true_hz)


def frame_cost_us(band: str) -> float:
    find, rate, band_hz = BANDS[band]
    samples, centres, _ = vowels_of("woman", rate, band_hz)
    few, began = centres[::20].copy(), time.process_time()
    for _ in range(REPEATS):
        find(samples, few)
    return 1e6 * (time.process_time() - began) / REPEATS / few.size


def against_praat(speech: list[F32]) -> Iterator[list[str]]:
    phones = PhoneModels.from_arrays(Model.load().groups["phones"])
    narrow, wide = [], []
    for samples in speech:
        frames = frames_of(samples, WIDE_RATE_HZ, phones)
        rows = np.flatnonzero(frames.vowel & frames.wide & (frames.period > 0))
        if rows.size:
            ceiling_hz = 5500 if np.nanmedian(frames.pitch_hz) > WOMEN_ABOVE_HZ else 5000  # As Praat's manual advises.
            praat = parselmouth.Sound(samples, WIDE_RATE_HZ).to_formant_burg(FRAME_S / 2, maximum_formant=ceiling_hz)
            times_s = (rows * HOP + HOP / 4) / RATE_HZ
            praat_hz = [[praat.get_value_at_time(formant, at) for formant in (1, 2, 3, 4)] for at in times_s]
            narrow.append(np.hstack([frames.formants_hz[rows, 0], praat_hz]))
            wide.append(np.hstack([frames.wide_formants_hz[rows, 0], praat_hz]))
    if not wide:
        raise BenchmarkError("the corpus has no wideband speech")
    for band, parts in zip(BANDS, (narrow, wide), strict=True):
        yield row(
            f"{sum(map(len, parts)):,} real vowel frames against Praat, {band}", *np.hsplit(np.vstack(parts), [-4])
        )


def measure(run: Run) -> Iterator[Table]:
    rows = [*on_synthetic_vowels(), *against_praat(openings(run, 3 * TEST_S))]
    narrow_us, wide_us = map(frame_cost_us, BANDS)
    note = f"A vowel frame costs {narrow_us:.1f} µs in the telephone band, and wideband adds {wide_us:.1f} µs."
    yield Table("formants", ["Median error (share within 10%)", "F1", "F2", "F3", "F4", "Windows measured"], rows, note)
