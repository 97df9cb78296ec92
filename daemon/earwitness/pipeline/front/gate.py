"""Tells speech from the other sounds that the front end takes for it, and marks speech that is clipped.

Every four frames are described by one row of numbers, which passes through a dense layer and a GRU to the log odds of
speech. The gate reads the frames that the front end still holds back, so it sees 40 to 70 ms ahead and adds no delay.
"""

from typing import NamedTuple

import numpy as np

from earwitness.arrays import F32, I64, Arrays
from earwitness.dsp import columns as col
from earwitness.dsp.analysis import DELAY_FRAMES
from earwitness.dsp.jit import in_place, kernel
from earwitness.dsp.linear import aligned, multiply, pack, product
from earwitness.dsp.phones import LAG_FRAMES
from earwitness.dsp.simd import LANES, exp, lane_max, lane_min, lane_sum, larger, load, log, smaller, splat, store

STEP_FRAMES = 4
LOOK_AHEAD_FRAMES = LAG_FRAMES
INPUTS, FEATURES, UNITS = 6 * LANES, 3 * LANES, 2 * LANES

# A step's row. The first eight groups hold a value for each frame.
_ABOVE_NOISE, _ENERGY, _GLIDE, _PHONE_FIT, _PERIOD, _JITTER, _FLUX, _RIPPLE = range(0, 2 * LANES, STEP_FRAMES)
_DELTA_POWERS, _CEPSTRA, _DELTAS, _MEANS = range(2 * LANES, INPUTS, LANES)
_VOICED, _LOUD, CONSTANT = range(INPUTS - 3, INPUTS)
LINE_INPUTS = range(_MEANS, _VOICED)
_LARGEST_INPUT = 25.0  # Digital silence lies far outside the range of any sound.

# The log odds that speech needs rise with the doubt: the share of recent candidates that did not sound like speech.
_TRUSTING_LOG_ODDS, _DOUBTING_LOG_ODDS = -2.5, 9.0
_FIRST_DOUBT = 0.17
_DOUBT_RISE, _DOUBT_FALL = 1 / 40, 1 / 60  # Per candidate frame.

_CLIPPED_MARGIN = 0.06  # Of a hop's swing: room for a codec's noise and a resampler's ringing.
_CLIPPED_SHARE = 0.33  # Of its samples. A sine has 0.32 within the margin, and speech fewer.

_PREVIOUS_PERIOD, _LOG_ODDS, _SPEECH_CHANCE, _DOUBT = range(4)


class GateModel(NamedTuple):
    """The network's weights, as kernels take them."""

    entry: F32  # (INPUTS, FEATURES)
    drive: F32  # (FEATURES, 3 * UNITS): to the update gates, the reset gates and the proposals.
    feedback: F32  # (UNITS, 3 * UNITS), likewise.
    readout: F32  # (UNITS,)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "GateModel":
        return cls(pack(arrays["entry"]), pack(arrays["drive"]), pack(arrays["feedback"]), aligned(arrays["readout"]))


@in_place
def _add_frame(frame: F32, place: int, previous_period: float, row: F32) -> None:
    period = frame[col.PERIOD]
    is_tracked = period > 0 and previous_period > 0
    glide = (period - previous_period) / (period + previous_period) if is_tracked else 0.0
    fit = load(frame, col.STATE_LOGLIK + col.STATES - LANES)
    for first in range(0, col.STATES - LANES, LANES):
        fit = larger(fit, load(frame, col.STATE_LOGLIK + first))
    deltas = load(frame, col.MFCC + col.MFCC_STATIC_SIZE + 1)
    fine = load(frame, col.MFCC + col.MFCC_STATIC_SIZE - LANES) + load(frame, col.FORMANTS - LANES)

    row[_ABOVE_NOISE + place] = min(frame[col.ENERGY_DB] - frame[col.NOISE_DB], 40) / 4
    row[_ENERGY + place] = max(frame[col.CEPSTRA + col.CEPSTRA_SIZE // 2 - 1], -10)
    row[_GLIDE + place] = min(max(glide, -0.025), 0.025)
    row[_PHONE_FIT + place] = (lane_max(fit) if frame[col.LOUD] > 0 else -30) / 4
    row[_PERIOD + place] = max(period, 10)
    row[_JITTER + place] = abs(glide) + 2e-4 if is_tracked else 1
    row[_FLUX + place] = lane_sum(deltas * deltas) + 0.01
    row[_RIPPLE + place] = lane_sum(fine * fine) + 1

    share = splat(1 / STEP_FRAMES)
    store(row, _DELTA_POWERS, load(row, _DELTA_POWERS) + deltas * deltas + splat(1e-3))
    store(row, _CEPSTRA, load(row, _CEPSTRA) + share * load(frame, col.MFCC))
    store(row, _DELTAS, load(row, _DELTAS) + share * load(frame, col.MFCC + LANES))
    for order in range(_VOICED - _MEANS):
        row[_MEANS + order] = frame[col.MFCC_MEAN + 1 + order]  # Without c0, so that gain changes nothing.
    row[_VOICED] += period > 0
    row[_LOUD] += frame[col.LOUD]


@in_place
def _finish_row(row: F32, out: F32) -> None:
    row[CONSTANT] = 1
    for first in range(0, INPUTS, LANES):
        values = log(load(row, first)) if _PERIOD <= first < _CEPSTRA else load(row, first)
        store(out, first, larger(smaller(values, splat(_LARGEST_INPUT)), splat(-_LARGEST_INPUT)))
        store(row, first, splat(0))


@in_place
def _describe(frames: F32, held: F32, first_ahead: int, row: F32, state: F32, rows: F32) -> int:
    """Write the rows that are completed by looking ahead from each of `frames`, into `held` at the end. Count them."""
    done = 0
    for i in range(max(-first_ahead, 0), len(frames)):
        past_end = i + LOOK_AHEAD_FRAMES - len(frames)
        frame = frames[i + LOOK_AHEAD_FRAMES] if past_end < 0 else held[past_end * col.WIDTH :]
        place = (first_ahead + i) % STEP_FRAMES
        _add_frame(frame, place, state[_PREVIOUS_PERIOD], row)
        state[_PREVIOUS_PERIOD] = frame[col.PERIOD]
        if place == STEP_FRAMES - 1:
            _finish_row(row, rows[done])
            done += 1
    return done


def describe(frames: F32) -> F32:
    """What the network hears of a whole signal's ungated frames: (frames // STEP_FRAMES, INPUTS)."""
    row, state = np.zeros(INPUTS, np.float32), np.zeros(4, np.float32)
    behind = np.concatenate([np.zeros((LOOK_AHEAD_FRAMES, col.WIDTH), np.float32), frames])
    rows = np.empty((len(frames) // STEP_FRAMES, INPUTS), np.float32)
    _describe(behind[: len(frames)], behind[len(frames) :].ravel(), 0, row, state, rows)
    return rows


@in_place
def _squash(values: F32) -> None:
    """The logistic function, in place."""
    for first in range(0, values.size, LANES):
        store(values, first, splat(1) / (splat(1) + exp(smaller(splat(0) - load(values, first), splat(30)))))


@in_place
def _recur(drives: F32, units: F32, feedback: F32, readout: F32, echo: F32, log_odds: F32) -> None:
    for step in range(len(drives)):
        sums = drives[step]
        multiply(units, feedback, echo)
        for first in range(0, 2 * UNITS, LANES):
            store(sums, first, load(sums, first) + load(echo, first))
        _squash(sums[: 2 * UNITS])
        for first in range(2 * UNITS, 3 * UNITS, LANES):
            store(sums, first, splat(2) * (load(sums, first) + load(sums, first - UNITS) * load(echo, first)))
        _squash(sums[2 * UNITS :])
        total = splat(0)
        for first in range(0, UNITS, LANES):
            proposal, old = splat(2) * load(sums, 2 * UNITS + first) - splat(1), load(units, first)  # tanh
            store(units, first, old + load(sums, first) * (proposal - old))
            total = total + load(units, first) * load(readout, first)
        log_odds[step] = lane_sum(total)


@kernel
def _log_odds(rows: F32, units: F32, entry: F32, drive: F32, feedback: F32, readout: F32) -> F32:
    features = product(rows, entry)
    for first in range(0, features.size, LANES):
        store(features, first, larger(load(features, first), splat(0)))
    echo, log_odds = np.empty((1, 3 * UNITS), np.float32), np.empty(len(rows), np.float32)
    _recur(product(features, drive), units.reshape(1, UNITS), feedback, readout, echo, log_odds)
    return log_odds


@in_place
def _is_clipped(samples: F32) -> bool:
    """Whether a hop dwells at its own extremes, whatever their level."""
    highest = lowest = load(samples, 0)
    for first in range(LANES, samples.size, LANES):
        highest, lowest = larger(highest, load(samples, first)), smaller(lowest, load(samples, first))
    top, bottom = lane_max(highest), lane_min(lowest)
    margin, count = np.float32(_CLIPPED_MARGIN) * (top - bottom), 0
    for i in range(samples.size):
        count += min(top - samples[i], samples[i] - bottom) < margin
    return count > _CLIPPED_SHARE * samples.size


@in_place
def _mark(samples: F32, frames: F32, seen: int, log_odds: F32, state: F32, clipped: F32) -> None:
    first_ahead = seen - DELAY_FRAMES + LOOK_AHEAD_FRAMES
    hop, step = samples.size // len(frames), 0
    for i in range(len(frames)):
        if first_ahead + i >= 0 and (first_ahead + i) % STEP_FRAMES == STEP_FRAMES - 1:
            state[_LOG_ODDS], state[_SPEECH_CHANCE] = log_odds[step], 1 / (1 + np.exp(-log_odds[step]))
            step += 1
        if frames[i, col.SPEECH] > 0:
            if state[_LOG_ODDS] < _TRUSTING_LOG_ODDS + (_DOUBTING_LOG_ODDS - _TRUSTING_LOG_ODDS) * state[_DOUBT]:
                frames[i, col.SPEECH] = frames[i, col.VOWEL] = 0
            change = 1 - state[_SPEECH_CHANCE] - state[_DOUBT]
            state[_DOUBT] += change * (_DOUBT_RISE if change > 0 else _DOUBT_FALL)
        slot = (seen + i) % DELAY_FRAMES
        frames[i, col.CLIPPED] = clipped[slot] * frames[i, col.SPEECH]
        clipped[slot] = _is_clipped(samples[i * hop : (i + 1) * hop])


@kernel
def _judge(
    samples: F32, frames: F32, held: F32, seen: I64, memory: F32, entry: F32, drive: F32, feedback: F32, readout: F32
) -> None:
    row, units, state = memory[:INPUTS], memory[INPUTS : INPUTS + UNITS], memory[INPUTS + UNITS :]
    rows = np.empty((len(frames) // STEP_FRAMES + 1, INPUTS), np.float32)
    count = _describe(frames, held, seen[0] - DELAY_FRAMES + LOOK_AHEAD_FRAMES, row, state, rows)
    log_odds = _log_odds(rows[:count], units, entry, drive, feedback, readout)
    _mark(samples, frames, seen[0], log_odds, state, memory[-DELAY_FRAMES:])
    seen[0] += len(frames)


class Gate:
    """One stream's gate."""

    def __init__(self, model: GateModel) -> None:
        memory = aligned(np.zeros(INPUTS + UNITS + 4 + DELAY_FRAMES))
        memory[INPUTS + UNITS + _DOUBT] = _FIRST_DOUBT
        self._arguments = (np.zeros(1, np.int64), memory, *model)

    def judge(self, samples: F32, frames: F32, held: F32) -> None:
        """Amend the `frames` that the front end made of `samples`. `held` are those it has yet to give out, flat."""
        _judge(samples, frames, held, *self._arguments)
