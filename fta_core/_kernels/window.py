"""The reference on one input's window of tiles, as building blocks for CPU kernels."""

from typing import Any, NewType

import numpy as np

from .. import _reference
from .._table import EDGES, ETA, INVERSE_ETA, ORIGIN, SCALE, Table
from . import simd
from .simd import Lanes, Memory

In = NewType("In", np.ndarray)
Out = NewType("Out", np.ndarray)

LANES = 4  # with η = δ, the whole window


def span(table: Table) -> int:
    """The tiles to visit per input: the window, in whole vectors if the tiling has room."""
    return min(table.k, -(-table.width // LANES) * LANES)


def flat(x: Any, table: Table) -> np.ndarray:
    return np.ascontiguousarray(x, table.rows.dtype).ravel()


def tiles(row: Memory, k: Lanes, j: Lanes, ramp: int, lanes: int) -> _reference.Tiles:
    edges = row + EDGES
    left, right = (edges + j).load(lanes), (edges + j + 1).load(lanes)
    return _reference.Tiles(left, right, edges[k], row[ETA], row[INVERSE_ETA], ramp)


@simd.inline(returns="index")
def first_tile(inputs: Memory, i: Lanes, rows: Memory, r: Lanes, last: Lanes) -> Lanes:
    """Where the window of ``inputs[i]`` starts, from 0 to ``last``. `_table` has the method."""
    z, row = inputs[i], rows + r
    guess, top = (z - row[ORIGIN]) * row[SCALE], last.to_real(z)
    guess = simd.where(guess > 0.0, guess, 0.0)  # NaN goes to 0 too
    j = simd.where(guess < top, guess, top).to_index()
    j = j + (z - row[j + (EDGES + 1)] > row[ETA]).to_index()
    return simd.where(j < last, j, last)


@simd.inline(constants=2)
def write_values(
    inputs: Memory, i: Lanes, rows: Memory, r: Lanes, k: Lanes, j: Lanes,
    out: Memory, at: Lanes, ramp: int, lanes: int,
) -> None:  # fmt: skip
    """Store the values of ``lanes`` tiles from tile j on, at ``out[at]``."""
    (out + at).store(_reference.values(simd, inputs[i], tiles(rows + r, k, j, ramp, lanes)))


@simd.inline(returns="real", constants=2)
def pull_back(
    inputs: Memory, i: Lanes, rows: Memory, r: Lanes, k: Lanes, j: Lanes,
    grad: Memory, at: Lanes, ramp: int, lanes: int,
) -> Lanes:  # fmt: skip
    """The slopes of ``lanes`` tiles from tile j on, times the gradients from ``grad[at]`` on."""
    some = tiles(rows + r, k, j, ramp, lanes)
    return _reference.times_slopes(simd, inputs[i], some, (grad + at).load(lanes)).sum()


@simd.inline()
def clear(out: Memory, at: Lanes, count: Lanes) -> None:
    (out + at).clear(count)
