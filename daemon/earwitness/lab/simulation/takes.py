"""Hearing a corpus through simulated lines, with the frames kept on disk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from earwitness.arrays import F32
from earwitness.dsp import columns
from earwitness.dsp.phones import PhoneModels
from earwitness.lab.corpus import Recording
from earwitness.lab.parallel import Report, in_parallel, seeded
from earwitness.lab.simulation.lines import Kind, simulate
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.front.frontend import frames_of
from earwitness.pipeline.front.gate import GateModel
from earwitness.pipeline.scoring.scorer import Take

LONGEST_RECORDING_S = 100  # Past this, more of one recording teaches little.
_LEAST_SPEECH_S = 1.0

_SPEEDS = (1.0, 0.86, 0.93, 1.07, 1.14)
_KINDS: tuple[Kind, ...] = ("microphone", "handset", "clean_phone", "handset")
_PIECE_S = 16


@dataclass(frozen=True)
class Piece:
    """What to play for one take."""

    samples: F32  # At 16 kHz.
    kind: Kind | None  # None leaves the audio as it is.
    line: str  # Seeds the simulation.
    speed: float = 1.0

    def played(self, noises: Sequence[F32]) -> tuple[F32, int]:
        if self.kind is None:
            return self.samples, columns.WIDE_RATE_HZ
        return simulate(self.samples, self.kind, seeded(self.line), noises, self.speed)


Plan = Callable[[Recording, F32], Iterator[Piece]]


def training_plan(recording: Recording, audio: F32) -> Iterator[Piece]:
    """Stretches at several speeds, each speed through several lines. At its own speed, all of it is heard twice."""
    pieces = np.array_split(audio, max(round(len(audio) / columns.WIDE_RATE_HZ / _PIECE_S), 1))
    for number, speed in enumerate(_SPEEDS):
        count = max(2 * len(pieces), len(_KINDS)) if speed == 1 else min(2 + len(pieces), len(_KINDS))
        for turn in range(count):
            samples, kind = pieces[(turn + number) % len(pieces)], _KINDS[(turn + number) % len(_KINDS)]
            yield Piece(samples, kind, f"{kind} {recording.key} {speed} {turn}", speed)


def _hear(
    plan: Plan,
    noises: Sequence[F32],
    phones: PhoneModels,
    gate: GateModel | None,
    width: int,
    job: tuple[Recording, Path],
) -> list[tuple[float, str, int]]:
    recording, file = job
    heard = []
    with file.open("wb") as out:
        for piece in plan(recording, recording.audio(LONGEST_RECORDING_S)):
            frames = frames_of(*piece.played(noises), phones, gate).without_pauses()
            if frames.speech_s >= _LEAST_SPEECH_S:
                out.write(frames.values[:, :width].astype(np.float16).tobytes())
                heard.append((piece.speed, piece.line, len(frames)))
    return heard


def make_takes(
    recordings: Sequence[Recording],
    plan: Plan,
    noises: Sequence[F32],
    phones: PhoneModels,
    file: Path,
    report: Report,
    width: int = columns.STATE_LOGLIK,
    gate: GateModel | None = None,
) -> list[Take]:
    """Takes whose frames are mapped from `file`. Scoring them, unlike fitting on them, needs the full `width`."""
    jobs = [(recording, file.with_suffix(f".{index}")) for index, recording in enumerate(recordings)]
    heard = in_parallel(partial(_hear, plan, noises, phones, gate, width), jobs, report)
    if not any(heard):
        return []
    # One file, since every mapping holds a descriptor.
    with file.open("wb") as out:
        for _, part in jobs:
            out.write(part.read_bytes())
            part.unlink()
    values = np.asarray(np.memmap(file, np.float16, "r")).reshape(-1, width)
    takes = []
    for recording, pieces in zip(recordings, heard, strict=True):
        for speed, line, frame_count in pieces:
            takes.append(
                Take(recording.speaker, speed, recording.name, recording.sex, line, Frames(values[:frame_count]))
            )
            values = values[frame_count:]
    return takes
