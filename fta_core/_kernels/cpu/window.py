"""The reference on one input's window of tiles, as building blocks for CPU kernels.

Throughout, ``z[i]`` is the input, ``rows[r]`` the start of its row of the table, and j a tile.
"""

import numba

from ... import _reference
from ..._table import EDGES, ETA, INVERSE_ETA, ORIGIN, SCALE, Layout, window_start
from . import simd
from .jit import Integers, Reals, helper
from .simd import Lanes, Memory

LANES = 4  # with η = δ, the whole window
BLOCK = 256  # inputs whose windows are located at a time


def span(layout: Layout) -> int:
    """The tiles to visit per input: the window, in whole vectors if the tiling has room."""
    return min(layout.k, -(-layout.width // LANES) * LANES)


def tiles(row: Memory, k: Lanes, j: Lanes, ramp: int, lanes: int) -> _reference.Tiles:
    edges = row + EDGES
    left, right = (edges + j).load(lanes), (edges + j + 1).load(lanes)
    return _reference.Tiles(left, right, edges[k], row[ETA], row[INVERSE_ETA], ramp)


@simd.inline(returns=numba.int32)
def first_tile(z: Memory, i: Lanes, rows: Memory, r: Lanes, last: Lanes) -> Lanes:
    row = rows + r
    return window_start(simd, z[i], row[ORIGIN], row[SCALE], last.to_real(z[i])).truncate()


def row_after(r: Lanes, k: Lanes, table_size: Lanes) -> Lanes:
    r = r + k + (EDGES + 1)
    return simd.where(r < table_size, r, 0)


next_row = simd.inline(returns=numba.int64)(row_after)


@helper
def locate(
    z: Reals, i: int, count: int, rows: Reals, r: int, k: int, table_size: int, last: int,
    firsts: Integers,
) -> None:  # fmt: skip
    """Find the windows of ``count`` inputs, in a pass of its own so that no store waits for one."""
    if table_size == EDGES + k + 1:  # one row: this loop vectorises
        for n in range(count):
            firsts[n] = first_tile(z, i + n, rows, 0, last)
    else:
        for n in range(count):
            firsts[n] = first_tile(z, i + n, rows, r, last)
            r = next_row(r, k, table_size)


@simd.inline(returns=numba.boolean)
def is_nan(z: Memory, i: Lanes) -> Lanes:
    return simd.isnan(z[i])


@simd.inline(constants=2)
def write_values(
    z: Memory, i: Lanes, rows: Memory, r: Lanes, k: Lanes, j: Lanes,
    out: Memory, at: Lanes, ramp: int, lanes: int,
) -> None:  # fmt: skip
    """Store the values of ``lanes`` tiles from j on, at ``out[at]``."""
    (out + at).store(_reference.values(simd, z[i], tiles(rows + r, k, j, ramp, lanes)))


@simd.inline(returns="real", constants=2)
def pull_back(
    z: Memory, i: Lanes, rows: Memory, r: Lanes, k: Lanes, j: Lanes,
    grad: Memory, at: Lanes, ramp: int, lanes: int,
) -> Lanes:  # fmt: skip
    """The slopes of ``lanes`` tiles from j on, times the gradients from ``grad[at]`` on."""
    some = tiles(rows + r, k, j, ramp, lanes)
    return _reference.times_slopes(simd, z[i], some, (grad + at).load(lanes)).sum()


@simd.inline(constants=2)
def write_slopes(
    z: Memory, i: Lanes, rows: Memory, r: Lanes, k: Lanes, j: Lanes,
    out: Memory, ramp: int, lanes: int,
) -> None:  # fmt: skip
    some = tiles(rows + r, k, j, ramp, lanes)
    out.store(_reference.times_slopes(simd, z[i], some, simd.ones_like(z[i])))


@simd.inline()
def clear(out: Memory, at: Lanes, count: Lanes) -> None:
    (out + at).clear(count)


@simd.inline()
def prefetch(x: Memory, at: Lanes, count: Lanes) -> None:
    per_line = 64 // x.itemsize
    simd.each(count // per_line, lambda line: (x + at + line * per_line).prefetch())
