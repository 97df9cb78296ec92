"""Products with int8 matrices in integer arithmetic, which is over twice as fast as converting them to floats."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from earwitness.arrays import F32, Array
from earwitness.dsp.jit import kernel
from earwitness.dsp.linear import aligned
from earwitness.dsp.simd import LANES

TILE_ROWS = 16
_TILE_SIZE = TILE_ROWS * LANES
_LARGEST_INT16 = 32767


def quantised(matrices: Array) -> tuple[Array, F32]:
    """int8 matrices, and the step of each of their rows."""
    steps = (np.abs(matrices).max(axis=-1) / 127 + 1e-20).astype(np.float32)
    return np.rint(matrices / steps[..., None]).astype(np.int8), steps


def in_tiles(matrices: Array) -> Array:
    """(count, rows, columns) in the order in which `add_product` reads them, with pairs of rows interleaved."""
    count, rows, columns = matrices.shape
    whole = np.pad(matrices, ((0, 0), (0, 0), (0, -columns % LANES)))
    tiles = whole.reshape(count, rows // TILE_ROWS, TILE_ROWS // 2, 2, -1, LANES).transpose(0, 1, 4, 2, 5, 3)
    return aligned(tiles, np.int8).reshape(count, rows // TILE_ROWS, -1, _TILE_SIZE)


def _tile_product(_: Any, row: Any, row_at: Any, tiles: Any, tile_at: Any, out: Any, out_at: Any) -> Any:
    """Add the product of 16 int16 values and one tile to 16 floats. Offsets are flat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointer(argument: int, element: Any, count: int) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, args[argument]).data
            return builder.bitcast(builder.gep(data, [args[argument + 1]]), ir.VectorType(element, count).as_pointer())

        def picked(vector: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(vector, vector, ir.VectorType(int32, len(lanes))(lanes))

        int32 = ir.IntType(32)
        pairs, weights = pointer(0, ir.IntType(16), 2), pointer(2, ir.IntType(8), 2 * LANES)
        wide, total = ir.VectorType(int32, 2 * LANES), ir.VectorType(int32, LANES)(None)
        # LLVM turns this pattern into one multiply-and-add-pairs instruction where the machine has one.
        for step in map(int32, range(TILE_ROWS // 2)):
            pair = picked(builder.load(builder.gep(pairs, [step]), align=2), [0, 1] * LANES)
            weight = builder.load(builder.gep(weights, [step]), align=1)
            products = builder.mul(builder.sext(pair, wide), builder.sext(weight, wide))
            even, odd = (picked(products, list(range(first, 2 * LANES, 2))) for first in (0, 1))
            total = builder.add(total, builder.add(even, odd))
        floats = pointer(4, ir.FloatType(), LANES)
        before = builder.load(floats, align=4)
        builder.store(builder.fadd(before, builder.sitofp(total, before.type)), floats, align=4)
        return context.get_dummy_value()

    return types.void(row, types.intp, tiles, types.intp, out, types.intp), generate


_add_tile = intrinsic(_tile_product)


@kernel
def products(rows: F32, which: Array, tiles: Array, steps: F32, summed: int) -> F32:
    """Each of `rows` times its matrix, `which[i]`: one product a row, or their sum as a single row."""
    _, bands, panels, _ = tiles.shape
    largest = np.float32(1e-20)
    for i in range(len(rows)):
        for d in range(bands * TILE_ROWS):
            largest = max(largest, abs(rows[i, d] * steps[which[i], d]))
    scale = np.float32(_LARGEST_INT16) / largest
    out = np.zeros((1 if summed else len(rows), panels * LANES), np.float32)
    row = np.empty(bands * TILE_ROWS, np.int16)
    for i in range(len(rows)):
        for d in range(row.size):
            row[d] = np.int32(np.rint(rows[i, d] * steps[which[i], d] * scale))
        first = 0 if summed else i * panels
        for band in range(bands):
            for panel in range(panels):
                tile_at = ((which[i] * bands + band) * panels + panel) * _TILE_SIZE
                _add_tile(row, band * TILE_ROWS, tiles, tile_at, out, (first + panel) * LANES)
    out *= 1 / scale
    return out
