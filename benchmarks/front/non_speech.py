"""How much speech the gate keeps, how much of other sounds it lets through, and when speech is clipped or noisy."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soxr

from benchmarks.run import BenchmarkError, Run
from benchmarks.speech import openings
from benchmarks.tables import Table
from earwitness.arrays import F32
from earwitness.dsp import analysis
from earwitness.dsp.columns import FRAME_S, HOP, RATE_HZ, WIDE_RATE_HZ
from earwitness.dsp.phones import PhoneModels
from earwitness.lab.corpus import audio_files, read_noises, read_wideband
from earwitness.lab.parallel import seeded
from earwitness.lab.simulation import sounds
from earwitness.lab.simulation.lines import CODECS, simulate
from earwitness.pipeline.front.frontend import frames_of
from earwitness.pipeline.front.gate import Gate, GateModel
from earwitness.pipeline.scoring import quality
from earwitness.pipeline.scoring.model import SHIPPED, Model

Signal = tuple[F32, int]
SECOND = WIDE_RATE_HZ
MINUTE = 60 * SECOND
BLOCK_FRAMES = 25


class Bench:
    def __init__(self, phones: PhoneModels, gate: GateModel) -> None:
        self.phones, self.gate, self.rng = phones, gate, seeded("non-speech benchmark")
        self.kept_rows: list[list[object]] = []
        self.leaked_rows: list[list[object]] = []
        self.fault_rows: list[list[object]] = []

    def phone(self, audio: F32, speed: float = 1) -> Signal:
        return simulate(audio, "clean_phone", self.rng, [], speed)

    def on_each_line(self, clips: Iterable[F32]) -> Iterable[Signal]:
        for clip in clips:
            yield from ((clip, WIDE_RATE_HZ), self.phone(clip), simulate(clip, "handset", self.rng, []))

    def speech_s(self, signal: Signal, gate: GateModel | None, after_s: float = 0) -> float:
        return frames_of(*signal, self.phones, gate)[round(after_s / FRAME_S) :].speech_s

    def kept(self, name: str, signals: Iterable[Signal], after_s: float = 0) -> None:
        seconds = [[self.speech_s(signal, gate, after_s) for gate in (self.gate, None)] for signal in signals]
        gated_s, ungated_s = np.sum(seconds, axis=0)
        self.kept_rows.append([name, f"{ungated_s:.0f} s", f"{gated_s / ungated_s:.1%}"])

    def kept_on_handsets(self, name: str, speech: Iterable[F32], noises: list[F32]) -> None:
        """The line adds sounds of its own, so count also the frames that are speech without it."""
        counts = np.zeros(4)
        for audio in speech:
            signal = simulate(audio, "handset", self.rng, noises)
            gated, ungated = (frames_of(*signal, self.phones, gate).speech for gate in (self.gate, None))
            spoken = np.resize(frames_of(audio, WIDE_RATE_HZ, self.phones).speech, len(gated))
            counts += np.sum([gated & spoken, ungated & spoken, gated, ungated], axis=1)
        kept = f"{counts[0] / counts[1]:.1%}, or {counts[2] / counts[3]:.1%} if the sounds in its pauses count too"
        self.kept_rows.append([name, f"{counts[1] * FRAME_S:.0f} s", kept])

    def leaked(self, name: str, signals: Iterable[Signal], after_s: float = 0) -> None:
        leaks_s = np.array([self.speech_s(signal, self.gate, after_s) for signal in signals])
        counts = [sum(leaks_s >= least_s) for least_s in (quality.LEAST_SCORED_S, quality.LEAST_DECIDED_S)]
        self.leaked_rows.append([name, len(leaks_s), *counts, f"{np.median(leaks_s):.2f} s", f"{leaks_s.max():.2f} s"])

    def faults(self, name: str, signals: Iterable[Signal]) -> None:
        found = Counter(quality.fault(quality.quality_of(frames_of(*each, self.phones, self.gate))) for each in signals)
        scarce_count = found["no_speech"] + found["too_little_speech"]
        self.fault_rows.append([name, found.total(), found["clipped"], found["noisy"], scarce_count])

    def frame_cost_us(self, audio: F32) -> float:
        samples, memory, step = self.phone(audio)[0], analysis.new_memory(), BLOCK_FRAMES * HOP
        blocks = [
            (block, analysis.analyse(block, memory, False, False, *self.phones), memory["frames"][0].copy())
            for block in samples[: len(samples) // step * step].reshape(-1, step)
        ]
        times_s = []
        for _ in range(30):
            gate, fresh = Gate(self.gate), [(block, frames.copy(), held) for block, frames, held in blocks]
            start_s = time.thread_time()
            for arguments in fresh:
                gate.judge(*arguments)
            times_s.append(time.thread_time() - start_s)
        return 1e6 * np.median(times_s) / len(blocks) / BLOCK_FRAMES

    def noisy(self, slope: float, audio: F32) -> Signal:
        """At 0 dB, in noise whose amplitude falls as frequency to the power of `slope`."""
        gains = (np.fft.rfftfreq(len(audio), 1 / WIDE_RATE_HZ) + 50) ** -slope
        noise = np.fft.irfft(gains * np.fft.rfft(self.rng.standard_normal(len(audio))), len(audio))
        return audio + audio.std() * sounds.at_unit_level(noise), WIDE_RATE_HZ


def clipped(overdrive_db: float, rate_hz: int, audio: F32) -> Signal:
    """The peak is driven this far past the limit. At 8 kHz, G.711 follows."""
    samples = soxr.resample(audio, WIDE_RATE_HZ, rate_hz)
    samples = 0.5 * np.clip(samples * (10 ** (overdrive_db / 20) / abs(samples).max()), -1, 1)
    return CODECS["g711-mu"].round_trip(samples) if rate_hz == RATE_HZ else samples, rate_hz


def measure_speech(bench: Bench, speech: list[F32], noises: list[F32], voices: list[Path]) -> None:
    bench.kept("Wideband", ((audio, WIDE_RATE_HZ) for audio in speech))
    bench.kept_on_handsets("Handsets", speech * 2, noises)
    bench.kept("First 2 s, wideband", ((audio[: 2 * SECOND], WIDE_RATE_HZ) for audio in speech))
    bench.kept_on_handsets("First 2 s, handsets", (audio[: 2 * SECOND] for audio in speech * 3), noises)
    for speed in (0.8, 1.35):
        bench.kept(f"Played at {speed} times the speed", (bench.phone(audio, speed) for audio in speech))
    bench.kept("White noise at 0 dB", (bench.noisy(0, audio) for audio in speech))
    for folder in (SHIPPED.parent / "demo", *voices):
        files = audio_files(folder)
        bench.kept(
            f"The voices in `{folder.name}`",
            ((read_wideband(file), WIDE_RATE_HZ) for file in files[:: len(files) // 80 + 1]),
        )

    bench.faults("Handsets", (simulate(audio, "handset", bench.rng, noises) for audio in speech * 5))
    damages: dict[str, Callable[[F32], Signal]] = {
        **{f"20 dB of overdrive at {rate} Hz": partial(clipped, 20, rate) for rate in (8000, 16000, 48000)},
        "30 dB of overdrive at 16000 Hz": partial(clipped, 30, WIDE_RATE_HZ),
        **{f"{name} noise at 0 dB": partial(bench.noisy, i / 2) for i, name in enumerate(("White", "Pink", "Brown"))},
    }
    for name, damage in damages.items():
        bench.faults(name, map(damage, speech))


def measure_other_sounds(bench: Bench, speech: list[F32], noises: list[F32]) -> None:
    bench.leaked("Each noise, repeated for 60 s", bench.on_each_line(np.resize(noise, MINUTE) for noise in noises))
    bench.leaked("All noises, end to end", bench.on_each_line([np.concatenate(noises)]))
    for make in sounds.MAKERS:
        clips = (np.tile(0.05 * sounds.at_unit_level(make(bench.rng, MINUTE // 4)), 4) for _ in range(4))
        bench.leaked(f"Synthetic {make.__name__}, 60 s", bench.on_each_line(clips))
    for labels in sounds.MISLABELLINGS:
        garbled = ((sounds.mislabelled(audio, *labels), RATE_HZ) for audio in speech[::2])
        bench.leaked("{} read as {} {}, 10 s".format(*labels), garbled)


def measure_music(bench: Bench, speech: list[F32], tracks: list[F32]) -> None:
    minutes = [track[at : at + MINUTE] for track in tracks for at in range(0, max(len(track) - MINUTE, 1), MINUTE)]
    bench.leaked("Recorded music, 60 s", map(bench.phone, minutes))
    pairs = []
    for index, audio in enumerate(speech):
        music = np.roll(minutes[index % len(minutes)], bench.rng.integers(MINUTE))[: 5 * SECOND]
        pairs.append((np.resize(audio, 5 * SECOND), audio.std() * sounds.at_unit_level(music)))
    bench.leaked("5 s of music after speech", (bench.phone(np.concatenate(pair)) for pair in pairs), after_s=5)
    bench.kept("5 s of speech after music", (bench.phone(np.concatenate(pair[::-1])) for pair in pairs), after_s=5)


def measure(run: Run) -> Iterator[Table]:
    if run.noise is None:
        raise BenchmarkError("this part needs --noise")
    groups, speech, noises = Model.load().groups, openings(run, 10), read_noises(run.noise)
    bench = Bench(PhoneModels.from_arrays(groups["phones"]), GateModel.from_arrays(groups["gate"]))
    measure_speech(bench, speech, noises, run.voices)
    measure_other_sounds(bench, speech, noises)
    if run.music:
        measure_music(bench, speech, read_noises(run.music))
    note = f"The gate costs {bench.frame_cost_us(speech[0]):.2f} µs a frame."
    yield Table("gate-speech", ["Speech", "Proposed", "Share that is kept"], bench.kept_rows, note)
    passes = [f"{least_s} s or more passes" for least_s in (quality.LEAST_SCORED_S, quality.LEAST_DECIDED_S)]
    yield Table("gate-other-sounds", ["Not speech", "Cases", *passes, "Median", "Most"], bench.leaked_rows)
    yield Table(
        "gate-damage", ["Damage", "Cases", "`clipped`", "`noisy`", "Too little speech, or none"], bench.fault_rows
    )
