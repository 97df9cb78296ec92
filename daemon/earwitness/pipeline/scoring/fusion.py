"""Raw scores in, one log-likelihood ratio out.

The LLR is linear in the raw scores, with weights and a bias that are themselves linear in the quality of both sides.
Every subset of scorers has its own weights, fitted jointly, so what two scorers share is counted once.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from earwitness.arrays import F64, I64
from earwitness.dsp.jit import in_place, kernel
from earwitness.pipeline.scoring.quality import LEAST_SCORED_S, SNR_DB, SPEECH_S, WIDE_SHARE
from earwitness.pipeline.scoring.quality import WIDTH as QUALITY_WIDTH

TERMS = 10


@in_place
def quality_terms(known: F64, heard: F64, limits: F64, out: F64) -> None:
    """What weights are linear in. `limits` is (side, least or most, quality): nothing is extrapolated."""
    known_error = min(max(known[SPEECH_S], limits[0, 0, SPEECH_S]), limits[0, 1, SPEECH_S]) ** -0.5
    heard_error = min(max(heard[SPEECH_S], limits[1, 0, SPEECH_S]), limits[1, 1, SPEECH_S]) ** -0.5
    known_snr = min(max(known[SNR_DB], limits[0, 0, SNR_DB]), limits[0, 1, SNR_DB]) / 20 - 1
    heard_snr = min(max(heard[SNR_DB], limits[1, 0, SNR_DB]), limits[1, 1, SNR_DB]) / 20 - 1
    known_wide = min(max(known[WIDE_SHARE], limits[0, 0, WIDE_SHARE]), limits[0, 1, WIDE_SHARE])
    heard_wide = min(max(heard[WIDE_SHARE], limits[1, 0, WIDE_SHARE]), limits[1, 1, WIDE_SHARE])
    out[0], out[1], out[2], out[3] = 1, known_error, heard_error, heard_error * heard_error
    out[4], out[5], out[6] = known_snr, heard_snr, known_snr * heard_snr
    out[7], out[8], out[9] = known_wide, heard_wide, known_wide * heard_wide


@kernel
def _fuse(raw: F64, known: F64, heard: F64, inputs: I64, weights: F64, limits: F64) -> F64:
    llrs, terms = np.full(len(raw), np.nan), np.empty(TERMS)
    for row in range(len(raw)):
        subset = 0
        for i in range(len(inputs)):
            if np.isfinite(raw[row, inputs[i, 0]]):
                subset |= inputs[i, 2]
        heard_row = heard[min(row, len(heard) - 1)]
        if subset and min(known[row, SPEECH_S], heard_row[SPEECH_S]) >= LEAST_SCORED_S:
            quality_terms(known[row], heard_row, limits, terms)
            total = 0.0
            for term in range(TERMS):
                weighted = weights[subset, -1, term]
                for i in range(len(inputs)):
                    if subset & inputs[i, 2]:
                        weighted += weights[subset, inputs[i, 1], term] * raw[row, inputs[i, 0]]
                total += weighted * terms[term]
            llrs[row] = total
    return llrs


class Fitted(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Fusion(Fitted):
    """As fitted and stored. A subset is a number whose bit `i` stands for the `i`th scorer in `measures`."""

    measures: dict[str, list[str]]
    weights: list[list[list[float]]]  # (subset, each measure and then the bias, term)
    limits: list[list[list[float]]]

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        expected = (1 << len(self.measures), sum(map(len, self.measures.values())) + 1, TERMS)
        if np.shape(self.weights) != expected or np.shape(self.limits) != (2, 2, QUALITY_WIDTH):
            raise ValueError("the weights do not match the measures")
        return self

    def subset(self, scorers: Sequence[str]) -> int:
        return sum(1 << bit for bit, scorer in enumerate(self.measures) if scorer in scorers)


class Fuser:
    """A fusion, ready for rows of raw scores whose columns are named by `columns`."""

    def __init__(self, fusion: Fusion, columns: Sequence[str]) -> None:
        fused = [(measure, 1 << bit) for bit, measures in enumerate(fusion.measures.values()) for measure in measures]
        inputs = [(columns.index(measure), at, bit) for at, (measure, bit) in enumerate(fused) if measure in columns]
        self._arguments = np.array(inputs, np.int64).reshape(-1, 3), np.array(fusion.weights), np.array(fusion.limits)

    def __call__(self, raw: F64, known: F64, heard: F64) -> F64:
        """Unbounded LLRs, NaN for no evidence. The qualities have a row for each row of `raw`; `heard` may have one."""
        return _fuse(raw, known, heard, *self._arguments)
