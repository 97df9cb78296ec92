"""Fitting the speech gate's network, a dense layer and a GRU, by backpropagation through time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from earwitness.arrays import F32, Array, Arrays
from earwitness.lab.parallel import Report
from earwitness.pipeline.front.gate import CONSTANT, FEATURES, INPUTS, LINE_INPUTS, UNITS

_STREAMS, _UNROLLED_STEPS = 64, 48
_EPOCHS = 20
_LEARNING_RATE, _WEIGHT_DECAY = 8e-3, 0.2
# In standard deviations: noise on each step, and an offset that lasts, without which lines are learnt by heart.
_INPUT_NOISE = 0.25
_OFFSETS = np.where(np.isin(np.arange(INPUTS), LINE_INPUTS), 0.6, 0.1).astype(np.float32)

_UPDATE, _RESET, _PROPOSAL = (np.s_[..., part * UNITS : (part + 1) * UNITS] for part in range(3))
_GATES = np.s_[..., : 2 * UNITS]


@dataclass(frozen=True)
class Example:
    """A stream from its start."""

    rows: Array  # (steps, INPUTS)
    stakes: F32  # How much each step counts: positive for speech, negative for anything else.


def _logistic(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * values))


def gradients(weights: Arrays, rows: Array, stakes: Array, carried: Array, units: Array) -> tuple[Arrays, Array, Array]:
    """The gradients of the cross-entropy, the log odds, and the last units. Arrays are (steps, streams, ...).

    `carried` is 0 where a stream starts afresh, and otherwise 1.
    """
    flat_rows = rows.reshape(-1, INPUTS)
    features = np.maximum(flat_rows @ weights["entry"], 0)
    drives = (features @ weights["drive"]).reshape(*stakes.shape, -1)
    before, after, updates, resets, proposals, echoes = np.empty((6, *stakes.shape, UNITS), rows.dtype)
    for step, drive in enumerate(drives):
        before[step] = units = units * carried[step, :, None]
        echo = units @ weights["feedback"]
        gates = _logistic(drive[_GATES] + echo[_GATES])
        updates[step], resets[step], echoes[step] = gates[_UPDATE], gates[_RESET], echo[_PROPOSAL]
        proposals[step] = np.tanh(drive[_PROPOSAL] + resets[step] * echoes[step])
        after[step] = units = units + updates[step] * (proposals[step] - units)
    log_odds = after @ weights["readout"]

    errors = abs(stakes) * (_logistic(log_odds) - (stakes > 0))
    by_proposal = updates * (1 - proposals**2)
    by_update = (proposals - before) * updates * (1 - updates)
    to_echoes = np.stack([by_update, by_proposal * echoes * resets * (1 - resets), by_proposal * resets], axis=2)
    to_units, later = errors[..., None] * weights["readout"], np.zeros_like(units)
    backward = np.ascontiguousarray(weights["feedback"].T)
    for step in reversed(range(len(rows))):
        to_units[step] += later
        to_echoes[step] *= to_units[step, :, None]
        later = to_echoes[step].reshape(len(units), -1) @ backward + to_units[step] * (1 - updates[step])
        later *= carried[step, :, None]
    to_sums = to_echoes.reshape(-1, 3 * UNITS)
    found = {"feedback": before.reshape(-1, UNITS).T @ to_sums, "readout": errors.ravel() @ after.reshape(-1, UNITS)}
    to_sums[_PROPOSAL] = (to_units * by_proposal).reshape(-1, UNITS)
    found["drive"] = features.T @ to_sums
    found["entry"] = flat_rows.T @ (to_sums @ weights["drive"].T * (features > 0))
    return found, log_odds, units


def first_weights(rng: Generator) -> Arrays:
    shapes = {"entry": (INPUTS, FEATURES), "drive": (FEATURES, 3 * UNITS), "feedback": (UNITS, 3 * UNITS)}
    weights = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in (shapes | {"readout": (UNITS,)}).items()}
    # One feature starts as a bias, which gives the units memories from one step to a second.
    weights["entry"][:, 0], weights["drive"][0] = 3 * (np.arange(INPUTS) == CONSTANT), 0
    weights["drive"][0, :UNITS] = np.linspace(-1, 0.3, UNITS)
    return {name: values.astype(np.float32) for name, values in weights.items()}


def fit_network(examples: Sequence[Example], rng: Generator, report: Report) -> Arrays:
    """Weights for `GateModel.from_arrays`, by Adam with decoupled weight decay."""
    rows = np.concatenate([example.rows for example in examples], dtype=np.float32)
    stakes = np.concatenate([example.stakes for example in examples])
    mean, scale = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64) + 1e-4
    mean[CONSTANT], scale[CONSTANT] = 0, 1
    rows -= mean
    rows /= scale
    spans = np.split(np.arange(len(rows)), np.cumsum([len(example.rows) for example in examples])[:-1])
    batches = -(-len(rows) // (_STREAMS * _UNROLLED_STEPS))
    noise = rng.standard_normal((8 * _UNROLLED_STEPS, _STREAMS, INPUTS), np.float32)
    noise[..., CONSTANT] = 0

    weights = first_weights(rng)
    moments = {name: np.zeros((2, *values.shape), np.float32) for name, values in weights.items()}
    units, done = np.zeros((_STREAMS, UNITS), np.float32), 0
    for _ in range(_EPOCHS):
        order = np.concatenate([spans[index] for index in rng.permutation(len(spans))])
        carried = np.ones(len(rows), np.float32)
        # Some examples go on from the one before, so that the units meet long streams too.
        carried[[span[0] for span in spans]] = rng.random(len(spans)) < 0.4
        for batch in np.resize(order, (_STREAMS, batches, _UNROLLED_STEPS)).transpose(1, 2, 0):
            noisy = rows[batch] + _INPUT_NOISE * noise[rng.integers(7 * _UNROLLED_STEPS) :][:_UNROLLED_STEPS]
            noisy += _OFFSETS * noise[rng.integers(len(noise))]
            found, _, units = gradients(weights, noisy, stakes[batch], carried[batch], units)
            rate = _LEARNING_RATE * min((done + 1) / 20, 1 - done / (_EPOCHS * batches))
            done += 1
            for name, (first, second) in moments.items():
                first += 0.1 * (found[name] - first)
                second += max(0.01, 1 / done) * (found[name] ** 2 - second)
                weights[name] -= rate * (first / (np.sqrt(second) + 1e-6) + _WEIGHT_DECAY * weights[name])
        report(done / (_EPOCHS * batches))

    entry = weights["entry"] / scale[:, None]
    entry[CONSTANT] -= mean @ entry
    return weights | {"entry": entry.astype(np.float32)}
