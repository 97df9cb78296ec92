"""Diagonal Gaussians scored as one matrix product."""

import numpy as np

from earwitness.arrays import F32, I64, Array
from earwitness.dsp.jit import in_place, kernel
from earwitness.dsp.linear import pack


def density_matrix(means: Array, variances: Array, log_weights: Array) -> Array:
    """The (2 * dims + 1, gaussians) matrix that turns rows of `expand` into weighted log densities."""
    means, variances = means.astype(np.float64), variances.astype(np.float64)
    constant = log_weights - 0.5 * (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1)
    return np.vstack([(means / variances).T, (-0.5 / variances).T, constant])


def pack_densities(means: Array, variances: Array, log_weights: Array) -> F32:
    return pack(density_matrix(means, variances, log_weights))


@in_place
def _expand(values: F32, rows: I64, column: int, dims: int, out: F32) -> None:
    for i in range(rows.size):
        x, linear, square = values[rows[i], column:], out[i], out[i, dims:]
        for d in range(dims):
            linear[d] = x[d]
            square[d] = x[d] * x[d]
        out[i, 2 * dims] = 1


@kernel
def expand(values: F32, rows: I64, column: int, dims: int) -> F32:
    """`[x, x**2, 1]` for `x = values[row, column : column + dims]` of each chosen row."""
    out = np.empty((rows.size, 2 * dims + 1), np.float32)
    _expand(values, rows, column, dims, out)
    return out


@kernel
def rows_where(values: F32, column: int, start: int, stop: int) -> I64:
    """The rows from `start` to `stop` whose flag in `column` is set."""
    rows, count = np.empty(stop - start, np.int64), 0
    for row in range(start, stop):
        rows[count] = row
        count += 1 if values[row, column] > 0 else 0
    return rows[:count]
