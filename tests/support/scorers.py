"""Driving one scorer by itself."""

import numpy as np


def scores(scorer, voiceprints, *parts):
    tally = scorer.tally(voiceprints)
    sums, out = np.zeros(tally.width), np.empty((len(voiceprints), len(scorer.measures)))
    for part in parts:
        tally.add(part, sums)
    tally.score(sums, out)
    return out
