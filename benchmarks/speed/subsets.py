"""Small corpora for `evaluate` and `train`, linked from the given one."""

from pathlib import Path

from benchmarks.run import Run
from benchmarks.speech import returning_speakers, write_list
from earwitness.dsp.columns import WIDE_RATE_HZ
from earwitness.lab.corpus import read_wideband

RECORDING_S = 60


def link_subset(run: Run, folder: Path, speaker_count: int) -> str:
    """A minute of each of two recordings of that many speakers. Returns a description."""
    speakers, total_s = list(returning_speakers(run).values())[:speaker_count], 0.0
    for recording in (recording for own in speakers for recording in own[:2]):
        (folder / recording.key).mkdir(parents=True)
        files, enough_s = list(recording.files[0].parent.glob("*.trans.txt")), total_s + RECORDING_S
        for file in recording.files:
            if total_s < enough_s:
                files.append(file)
                total_s += len(read_wideband(file)) / WIDE_RATE_HZ
        for file in files:
            (folder / recording.key / file.name).symlink_to(file)
    write_list(folder / "speakers.tsv", ["speaker", "sex"], [(one.speaker, one.sex) for one, *_ in speakers if one.sex])
    return f"{len(speakers)} speakers, {total_s / 60:.0f} minutes"
