"""Joining one block to the next."""

import numpy as np

from earwitness.arrays import F32
from earwitness.dsp.jit import in_place, intp, kernel


@in_place
def copy(source: F32, start: int, target: F32, to: int, count: int) -> None:
    """Copy between flat arrays. Several times faster than numba's slice assignment, and quicker to compile."""
    reading, writing = source[start:], target[to:]
    for i in range(count):
        writing[i] = reading[i]


@kernel
def after_history(history: F32, fresh: F32) -> F32:
    """`history` followed by `fresh`, both flat. `history` then becomes the tail of the result."""
    joined = np.empty(history.size + fresh.size, np.float32)
    zero = intp(0)
    copy(history, zero, joined, zero, history.size)
    copy(fresh, zero, joined, history.size, fresh.size)
    copy(joined, fresh.size, history, zero, history.size)
    return joined
