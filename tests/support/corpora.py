"""Small corpora, cut from a real one."""

import shutil

from earwitness.lab.calibration.trials import returning_speakers
from earwitness.lab.corpus import read_corpus


def small_corpus(source, folder, speakers, utterances):
    """Two recordings of each of the first speakers who have that many."""
    recordings = read_corpus(source)
    for speaker in sorted(returning_speakers(recordings))[:speakers]:
        for recording in [each for each in recordings if each.speaker == speaker][:2]:
            (folder / recording.key).mkdir(parents=True)
            for file in recording.files[:utterances]:
                shutil.copy(file, folder / recording.key)
    shutil.copy(source / "speakers.tsv", folder)
    return folder
