"""Reading a corpus laid out as `speaker/recording/utterance.*`, as LibriSpeech is."""

import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from earwitness.arrays import F32
from earwitness.dsp.columns import WIDE_RATE_HZ
from earwitness.errors import DataError
from earwitness.inputs.audio import FilePath, read_audio
from earwitness.inputs.tables import read_table

_NOT_AUDIO = {".txt", ".tsv", ".csv", ".md", ".json", ".textgrid", ".lab", ".xlsx", ".html", ".pdf", ".db", ".ini", ""}


@dataclass(frozen=True)
class Recording:
    """One speaker on one occasion."""

    speaker: str
    name: str
    sex: str | None  # "f" or "m".
    files: tuple[Path, ...]

    @property
    def key(self) -> str:
        return f"{self.speaker}/{self.name}"

    @property
    def digest(self) -> str:
        """Recognises the recording in another corpus, without naming anybody."""
        return hashlib.sha256(f"{self.key}/{self.files[0].stem}".encode()).hexdigest()[:12]

    def audio(self, longest_s: float = np.inf) -> F32:
        """The utterances end to end at 16 kHz, up to the first that passes `longest_s`."""
        parts: list[F32] = []
        for file in self.files:
            parts.append(read_wideband(file))
            if sum(map(len, parts)) >= longest_s * WIDE_RATE_HZ:
                break
        return np.concatenate(parts)

    def transcripts(self) -> dict[Path, str]:
        """The words of each utterance that a `*.trans.txt` lists."""
        lines = [
            line.split(maxsplit=1)
            for listing in self.files[0].parent.glob("*.trans.txt")
            for line in listing.read_text("utf-8-sig", "replace").splitlines()
        ]
        words = {line[0]: line[1] for line in lines if len(line) == 2}
        return {file: words[file.stem] for file in self.files if file.stem in words}


def read_wideband(path: FilePath) -> F32:
    samples, rate = read_audio(path)
    return np.asarray(soxr.resample(samples, rate, WIDE_RATE_HZ))


def audio_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise DataError(f"{folder}: no such folder")
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(file for file in found if file.suffix.lower() not in _NOT_AUDIO)


def read_noises(folder: Path | None) -> list[F32]:
    """Non-speech sounds at 16 kHz."""
    files = [] if folder is None else audio_files(folder)
    if folder is not None and not files:
        raise DataError(f"{folder}: there are no sound files here")
    return [noise for noise in map(read_wideband, files) if noise.any()]


def read_sex(text: str) -> str | None:
    """From any of `F`, `female`, `woman`, `M`, `male` and `man`."""
    return {"f": "f", "w": "f", "m": "m"}.get(text[:1].lower())


def _sexes(folder: Path) -> dict[str, str]:
    given = {}
    for listing in (folder.parent / "SPEAKERS.TXT", folder / "SPEAKERS.TXT"):
        if listing.exists():
            rows = [line.split("|") for line in listing.read_text(errors="replace").splitlines()]
            given = {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    if (folder / "speakers.tsv").exists():
        given = {row["speaker"]: row["sex"] for row in read_table(folder / "speakers.tsv", ["speaker", "sex"])}
    return {speaker: sex for speaker, text in given.items() if (sex := read_sex(text))}


def read_corpus(folder: Path) -> list[Recording]:
    """Every recording under `folder`. Subsets above the speakers, such as `dev-clean`, are read together."""
    files = defaultdict(list)
    for file in audio_files(folder):
        if len(file.relative_to(folder).parts) >= 3:
            files[file.parent.parent.name, file.parent.name].append(file)
    if not files:
        raise DataError(f"{folder}: found no audio laid out as speaker/recording/utterance.wav (in any audio format)")
    sexes = _sexes(folder)
    return [Recording(speaker, name, sexes.get(speaker), tuple(found)) for (speaker, name), found in files.items()]
