"""Viterbi search over a loop of three-state, left-to-right phone models, in constant memory."""

from typing import NamedTuple

import numpy as np

from earwitness.arrays import F32, Array, Arrays
from earwitness.dsp.columns import (
    CEPSTRA,
    CEPSTRA_SIZE,
    LOUD,
    PADDED_STATES,
    PHONE_CLASSES,
    STATE_LOGLIK,
    STATES,
    STATES_PER_CLASS,
    WIDTH,
)
from earwitness.dsp.gaussians import expand, pack_densities, rows_where
from earwitness.dsp.jit import in_place, intp, kernel
from earwitness.dsp.linear import aligned, product
from earwitness.dsp.simd import (
    LANE_NUMBERS,
    LANES,
    Vector,
    choose,
    delayed,
    exp,
    lane_max,
    lane_min,
    larger,
    load,
    log,
    padded,
    splat,
    store,
)

MIXTURES = 7
LAG_FRAMES = 7
IMPOSSIBLE = -1e9
_QUIET_PENALTY = 10.0  # Nats a frame, for a phone other than silence where nothing is loud.
_STAY, _ADVANCE, _ENTER, _EXIT = range(4)


def moves_of(transitions: Array) -> F32:
    """What a search takes, in whole vectors, from (3, states) log probabilities of staying, leaving and entering."""
    stay, leave, enter = transitions
    position = np.arange(stay.size) % STATES_PER_CLASS
    is_possible = [position >= 0, position > 0, position == 0, position == STATES_PER_CLASS - 1]
    moves = np.where(is_possible, [stay, np.roll(leave, 1), enter, leave], IMPOSSIBLE)
    return aligned(np.pad(moves, ((0, 0), (0, -stay.size % LANES)), constant_values=IMPOSSIBLE))


class PhoneModels(NamedTuple):
    """The speaker-independent models, as kernels take them."""

    densities: F32
    moves: F32
    is_vowel: Array  # By class.

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "PhoneModels":
        def by_mixture(values: Array, fill: float) -> Array:
            spare = [(0, PADDED_STATES - STATES)] + [(0, 0)] * (values.ndim - 1)
            return np.concatenate(np.pad(values, spare, constant_values=fill).swapaxes(0, 1))

        densities = pack_densities(
            by_mixture(arrays["means"], 0), by_mixture(arrays["variances"], 1), by_mixture(arrays["log_weights"], 0)
        )
        return cls(densities, moves_of(arrays["transitions"]), np.array(arrays["is_vowel"], np.bool_))


def untrained_arrays() -> Arrays:
    """Models that recognise nothing, to measure the cepstra on which real ones are trained."""
    shape = (STATES, MIXTURES, CEPSTRA_SIZE)
    return {
        "means": np.zeros(shape),
        "variances": np.ones(shape),
        "log_weights": np.zeros(shape[:2]),
        "transitions": np.zeros((3, STATES)),
        "is_vowel": np.zeros(PHONE_CLASSES, np.bool_),
    }


@kernel
def write_state_logliks(frames: F32, start: int, stop: int, densities: F32) -> None:
    """Score loud frames under every state. Quiet frames cost nothing: they simply favour silence."""
    rows = rows_where(frames, intp(LOUD), start, stop)
    logliks = product(expand(frames, rows, intp(CEPSTRA), intp(CEPSTRA_SIZE)), densities)
    for i in range(rows.size):
        for first in range(0, PADDED_STATES, LANES):
            at = i * MIXTURES * PADDED_STATES + first
            best, total = load(logliks, at), splat(0)
            for mixture in range(1, MIXTURES):
                best = larger(best, load(logliks, at + mixture * PADDED_STATES))
            for mixture in range(MIXTURES):
                total = total + exp(load(logliks, at + mixture * PADDED_STATES) - best)
            store(frames, rows[i] * WIDTH + STATE_LOGLIK + first, best + log(total))
    for row in range(start, stop):
        if frames[row, LOUD] == 0:
            for state in range(STATES_PER_CLASS, STATES):
                frames[row, STATE_LOGLIK + state] = -_QUIET_PENALTY


def new_scores(states: int) -> F32:
    """Scores that start a search between two phones."""
    scores = np.full(padded(states), IMPOSSIBLE, np.float32)
    scores[STATES_PER_CLASS - 1] = 0
    return scores


@in_place
def _ways_in(moves: F32, scores: F32, at: int, exit_score: float) -> tuple[Vector, Vector, Vector]:
    """The scores of reaching 16 states: by staying, from the state before, and from the end of another phone."""
    size, old = scores.size, load(scores, at)
    return (
        old + load(moves, _STAY * size + at),
        delayed(load(scores, max(at - LANES, 0)), old) + load(moves, _ADVANCE * size + at),
        splat(exit_score) + load(moves, _ENTER * size + at),
    )


@in_place
def _best_state(scores: F32, moves: F32, is_exiting: int) -> tuple[int, float]:
    best, where = splat(-np.inf), splat(0)
    for at in range(0, scores.size, LANES):
        here = load(scores, at) + load(moves, _EXIT * scores.size + at) if is_exiting else load(scores, at)
        best, where = larger(here, best), choose(best, here, where, splat(at) + load(LANE_NUMBERS, 0))
    score = lane_max(best)
    return intp(lane_min(choose(best, splat(score), where, splat(scores.size - 1)))), score


@in_place
def viterbi_step(logliks: F32, moves: F32, scores: F32, tokens: F32, entry_gifts: F32) -> int:
    """Advance a search by one frame, and return the best state. `scores` are kept relative to the best.

    What a path carries in each row of `tokens` moves with it, and gains `entry_gifts` as it enters a phone. Every row
    is as long as those of `moves`.
    """
    size = scores.size
    exit_state, exit_score = _best_state(scores, moves, intp(True))
    # Backwards, so that each state still finds the old value of the one before.
    for row in range(len(tokens)):
        exit_token = splat(tokens[row, exit_state])
        for at in range(size - LANES, -1, -LANES):
            staying, advancing, entering = _ways_in(moves, scores, at, exit_score)
            old, entered = load(tokens, row * size + at), exit_token + load(entry_gifts, row * size + at)
            moved = choose(advancing, entering, delayed(load(tokens, row * size + max(at - LANES, 0)), old), entered)
            store(tokens, row * size + at, choose(staying, larger(advancing, entering), old, moved))
    for at in range(size - LANES, -1, -LANES):
        staying, advancing, entering = _ways_in(moves, scores, at, exit_score)
        store(scores, at, larger(staying, larger(advancing, entering)) + load(logliks, at))
    best, best_score = _best_state(scores, moves, intp(False))
    for at in range(0, size, LANES):
        store(scores, at, load(scores, at) - splat(best_score))
    return best


@in_place
def lagged_state(logliks: F32, moves: F32, scores: F32, origins: F32, frame: int) -> int:
    """Advance a search to its `frame`th frame, and return where its best path was LAG_FRAMES ago.

    `origins` is (LAG_FRAMES + 1, states) and begins as zeros. It is a ring of where each state's path came from, and
    then a row that stays zero.
    """
    newest = origins[frame % LAG_FRAMES :][:1]
    for at in range(0, scores.size, LANES):
        store(newest, at, splat(at) + load(LANE_NUMBERS, 0))
    state = viterbi_step(logliks, moves, scores, newest, origins[LAG_FRAMES:])
    for ago in range(LAG_FRAMES):
        state = intp(origins[(frame + LAG_FRAMES - ago) % LAG_FRAMES, state])
    return state


def lagged_states(logliks: F32, transitions: Array) -> list[int]:
    """`lagged_state` for each row of a whole signal's (frames, states)."""
    moves, scores = moves_of(transitions), new_scores(logliks.shape[1])
    origins = np.zeros((LAG_FRAMES + 1, scores.size), np.float32)
    rows = np.pad(logliks, ((0, 0), (0, scores.size - logliks.shape[1])))
    return [lagged_state(row, moves, scores, origins, frame) for frame, row in enumerate(rows)]
