"""The table of edges that the reference and every kernel read.

A table has one row per tiling: η, 1/η, an origin, a scale, then the k + 1 edges. Inputs take the
rows in turn, so one row serves all features, and d rows give each feature its own.

The tiles that an input z activates lie in a window of ``width`` tiles. It starts at tile
``⌊(z − origin)·scale⌋``, kept within 0 … k − width. The origin leans by a bound on the rounding
error, so that the window never starts too late, and the width allows for the lean.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ._branches import at_most, positive_part
from ._reference import CONTINUOUS, ONE_HOT, PAPER, Tiles
from ._tiling import Tiling
from ._types import Array, Closed, Namespace

ETA, INVERSE_ETA, ORIGIN, SCALE, EDGES = range(5)  # columns


class Layout(NamedTuple):
    """All about a table but its numbers. Kernels are compiled for this; the bounds are data."""

    dtype: str  # "float32" or "float64"
    ramp: int
    rows: int
    k: int
    width: int
    ramp_reaches_1: bool = False  # as in `Tiles`. It saves the reference a `where`.


class Table(NamedTuple):
    rows: Array
    layout: Layout


def build(tilings: Sequence[Tiling], closed: Closed | None, dtype: str) -> Table:
    """The table in NumPy. Its rows run by feature, then by tiling."""
    tilings = [replace(t, eta=0) for t in tilings] if closed else tilings
    features, k = max(t.features or 1 for t in tilings), tilings[0].tiles
    rows: np.ndarray = np.empty((features, len(tilings), EDGES + k + 1), dtype)
    for row, t in zip(rows.swapaxes(0, 1), tilings, strict=True):
        row[:, EDGES:], row[:, ETA], row[:, INVERSE_ETA] = t._rounded(dtype)
        with np.errstate(over="ignore"):  # then the window is the whole tiling
            row[:, ORIGIN] = np.add(t.low, t.eta) + t._slack(dtype)
            row[:, SCALE] = np.divide(1, t.delta)
    rows = rows.reshape(-1, rows.shape[-1])
    ramp = ONE_HOT if closed == "left" else CONTINUOUS if tilings[0].ramp == "continuous" else PAPER
    inverse = rows[:, INVERSE_ETA]  # which a device may flush to 0 if it is subnormal
    reaches_1 = bool(np.all((rows[:, ETA] * inverse == 1) & (inverse >= np.finfo(dtype).tiny)))
    width = max(t.max_active for t in tilings)
    return Table(rows, Layout(dtype, ramp, len(rows), k, width, reaches_1))


def all_tiles(table: Table) -> Tiles:
    """Every tile, to broadcast against inputs of shape ``(…, rows, 1)``."""
    rows = table.rows
    left, right, high = rows[..., EDGES:-1], rows[..., EDGES + 1 :], rows[..., -1:]
    eta, inverse = rows[..., ETA : ETA + 1], rows[..., INVERSE_ETA : INVERSE_ETA + 1]
    return Tiles(left, right, high, eta, inverse, table.layout.ramp, table.layout.ramp_reaches_1)


def window_start(xp: Namespace, z: Array, origin: Array, scale: Array, last: Array) -> Array:
    """The first tile of z's window, from 0 to ``last``, before it is truncated to an integer."""
    start = (z - origin) * scale
    return at_most(xp, positive_part(xp, xp.where(xp.isnan(start), 0.0, start)), last)
