"""The scorer `hmm`: a speaker's own phone models against the speaker-independent ones (Carey and others, 1996)."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from earwitness.arrays import F32, F64, I64, Arrays
from earwitness.dsp import columns, phones
from earwitness.dsp.columns import CEPSTRA_SIZE, PADDED_STATES, STATES, STATES_PER_CLASS
from earwitness.dsp.gaussians import expand, pack_densities, rows_where
from earwitness.dsp.jit import in_place, intp, kernel
from earwitness.dsp.linear import aligned, product
from earwitness.dsp.simd import LANES, load, store
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.scoring.scorer import Scorer, Tally, Training

_MEAN_RELEVANCE, _VARIANCE_RELEVANCE = 12.0, 60.0  # Frames that the background is worth in adaptation.
_NUISANCE_RANK = 48
_MOST_TAKES = 4000
_LEAST_FRAMES = 20
_WORST_FRAME_LLR = -10.0

# Each voiceprint's sums.
_FRAMES, _OWN_UNITS, _OTHER_UNITS, _FRAME_LLR, _ALONG = range(5)
_WIDTH = 5

# The joint search has the speaker-independent states and then the speaker's. Its tokens count each set's units.
_GIFTS = np.repeat(np.eye(2, dtype=np.float32), PADDED_STATES, axis=1)
_GIFTS[:, np.arange(2 * PADDED_STATES) % PADDED_STATES < STATES_PER_CLASS] = 0  # Silence is nobody's.


@in_place
def _search(frames: F32, rows: I64, own_logliks: F32, moves: F32, search: F32, sums: F64) -> None:
    """The rows of `search` are the scores, room for a frame's likelihoods, and the two counts."""
    scores, logliks, tokens, best = search[0], search[1], search[2:], 0
    for i in range(rows.size):
        for at in range(0, PADDED_STATES, LANES):
            store(logliks, at, load(frames, rows[i] * columns.WIDTH + columns.STATE_LOGLIK + at))
            store(logliks, PADDED_STATES + at, load(own_logliks, i * PADDED_STATES + at))
        best = phones.viterbi_step(logliks, moves, scores, tokens, _GIFTS)
        state = int(frames[rows[i], columns.STATE])
        sums[_FRAME_LLR] += max(logliks[PADDED_STATES + state] - logliks[state], _WORST_FRAME_LLR)
    # The best path's counts move to the sums. If it later changes its mind about the last unit, one goes negative.
    for row, total in enumerate((_OTHER_UNITS, _OWN_UNITS)):
        counts, units = tokens[row], tokens[row, best]
        sums[total] += units
        for state in range(counts.size):
            counts[state] -= units


@in_place
def _add_offsets(frames: F32, rows: I64, directions: F32, sums: F64) -> None:
    for row in rows:
        direction, cepstra = directions[int(frames[row, columns.STATE])], frames[row, columns.CEPSTRA :]
        along = direction[CEPSTRA_SIZE]
        for d in range(CEPSTRA_SIZE):
            along += direction[d] * cepstra[d]
        sums[_ALONG] += along
    sums[_FRAMES] += rows.size


@kernel
def _add(frames: F32, densities: F32, directions: F32, moves: F32, searches: F32, sums: F64) -> None:
    rows = rows_where(frames, intp(columns.SPEECH), intp(0), len(frames))
    expanded = expand(frames, rows, intp(columns.CEPSTRA), intp(CEPSTRA_SIZE))
    for speaker in range(len(densities) if rows.size else 0):
        totals = sums[_WIDTH * speaker :]
        _search(frames, rows, product(expanded, densities[speaker]), moves, searches[speaker], totals)
        _add_offsets(frames, rows, directions[speaker], totals)


@in_place
def _score(sums: F64, out: F64) -> None:
    for speaker in range(len(out)):
        totals = sums[_WIDTH * speaker :]
        frames = totals[_FRAMES] if totals[_FRAMES] >= _LEAST_FRAMES else np.nan
        own, other = max(totals[_OWN_UNITS], 0), max(totals[_OTHER_UNITS], 0)
        out[speaker, 0] = own / max(own + other, 1) + 0 * frames
        out[speaker, 1], out[speaker, 2] = totals[_FRAME_LLR] / frames, totals[_ALONG] / frames


def _state_sums(frames: Frames) -> F64:
    """(states, 2 * dims + 1): the sums of the cepstra, of their squares, and of the frames aligned to each state."""
    speech = np.flatnonzero(frames.speech)
    cepstra = frames.cepstra[speech].astype(np.float32)
    members = np.eye(STATES, dtype=np.float32)[frames.state[speech]]
    return np.asarray(members.T @ np.column_stack([cepstra, cepstra**2, np.ones(len(speech), np.float32)]), np.float64)


def _offsets(sums: F64, background: Arrays) -> F64:
    """How far adaptation moves each mean, scaled so that squared length is a KL divergence."""
    counts = sums[:, -1:]
    moved = (sums[:, :CEPSTRA_SIZE] - counts * background["means"]) / (counts + _MEAN_RELEVANCE)
    return np.asarray(moved * np.sqrt(background["shares"][:, None] / background["variances"]))


class _Tally(Tally):
    def __init__(self, voiceprints: Sequence[Arrays], moves: F32) -> None:
        count, spare = len(voiceprints), ((0, PADDED_STATES - STATES), (0, 0))
        packed = [
            pack_densities(np.pad(each["means"], spare), np.pad(each["variances"], spare, "edge"), np.zeros(1))
            for each in voiceprints
        ]
        self.width = _WIDTH * count
        searches = np.zeros((count, 4, 2 * PADDED_STATES), np.float32)
        searches[:, 0] = phones.new_scores(2 * PADDED_STATES)
        self._arguments = (
            aligned(np.reshape(packed, (count, PADDED_STATES // LANES, 2 * CEPSTRA_SIZE + 1, LANES))),
            np.array([each["direction"] for each in voiceprints], np.float32).reshape(count, STATES, CEPSTRA_SIZE + 1),
            moves,
            aligned(searches),
        )

    def add(self, frames: Frames, sums: F64) -> None:
        _add(frames.values, *self._arguments, sums)

    def score(self, sums: F64, out: F64) -> None:
        _score(sums, out)


class HmmScorer(Scorer):
    """`hmm` is the paper's share of units won. `hmm_llr` is the two sets' log-likelihood ratio per frame.

    `hmm_offset` is how far the speech lies from the background in the speaker's direction, with the directions in
    which lines and occasions move a voice played down.
    """

    measures = ("hmm", "hmm_llr", "hmm_offset")

    @classmethod
    def fit(cls, training: Training) -> Arrays:
        from sklearn.utils.extmath import randomized_svd

        by_voice = defaultdict(list)
        for take in training.takes:
            by_voice[take.voice].append(take)
        step = len(training.takes) // _MOST_TAKES + 1
        voices = [[_state_sums(take.frames) for take in takes] for takes in list(by_voice.values())[::step]]
        total = np.sum([sums for voice in voices for sums in voice], axis=0)
        total += 5 * total.sum(axis=0) / total[:, -1].sum()  # For states that were hardly seen.
        counts = total[:, -1:]
        means = total[:, :CEPSTRA_SIZE] / counts
        variances = total[:, CEPSTRA_SIZE:-1] / counts - means**2
        background = {"means": means, "variances": variances, "shares": counts[:, 0] / counts.sum()}

        offsets = [np.array([_offsets(sums, background).ravel() for sums in voice], np.float32) for voice in voices]
        within = np.vstack([voice - voice.mean(axis=0) for voice in offsets])
        _, spreads, axes = randomized_svd(within, min(_NUISANCE_RANK, len(within) // 4), random_state=0)
        return background | {
            "nuisance": axes.astype(np.float16),
            "nuisance_kept": (spreads[-1] / spreads) ** 2,
            "transitions": training.phones["transitions"],
        }

    def __init__(self, background: Arrays) -> None:
        self._background = background | {"nuisance": background["nuisance"].astype(np.float32)}
        self._moves = aligned(np.tile(phones.moves_of(background["transitions"]), 2))

    def enrol(self, frames: Frames) -> Arrays:
        background, sums = self._background, _state_sums(frames)
        counts, firsts, seconds = sums[:, -1:], sums[:, :CEPSTRA_SIZE], sums[:, CEPSTRA_SIZE:-1]
        means = (firsts + _MEAN_RELEVANCE * background["means"]) / (counts + _MEAN_RELEVANCE)
        scatter = np.maximum(seconds - 2 * means * firsts + counts * means**2, 0)
        variances = (scatter + _VARIANCE_RELEVANCE * background["variances"]) / (counts + _VARIANCE_RELEVANCE)

        offsets, axes = _offsets(sums, background).ravel().astype(np.float32), background["nuisance"]
        cleaned = offsets - ((1 - background["nuisance_kept"]) * (axes @ offsets)).astype(np.float32) @ axes
        slopes = cleaned.reshape(STATES, -1) / np.sqrt(background["shares"][:, None] * background["variances"])
        slopes /= np.sqrt(max(float(cleaned @ offsets), 1e-9))
        direction = np.column_stack([slopes, -(slopes * background["means"]).sum(axis=1)])
        parts = {"means": means, "variances": variances, "direction": direction}
        return {key: part.astype(np.float32) for key, part in parts.items()}

    def tally(self, voiceprints: Sequence[Arrays]) -> Tally:
        return _Tally(voiceprints, self._moves)

    def distance(self, first: Arrays, second: Arrays) -> float:
        """The symmetric KL divergence of matching states, weighted by how often each is used."""
        gaps = (first["means"] - second["means"]) ** 2
        ratios = (first["variances"] + gaps) / second["variances"] + (second["variances"] + gaps) / first["variances"]
        return float(self._background["shares"] @ (ratios / 2 - 1).sum(axis=1))
