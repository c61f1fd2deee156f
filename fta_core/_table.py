"""The table of edges that the reference and every kernel read.

A table has one row per tiling: η, 1/η, an origin, a scale, then the k + 1 edges. Inputs take the
rows in turn, so one row serves all features, and d rows give each feature its own.

The tiles that an input z activates lie in a window of ``width`` tiles. Kernels find its start
without a search: ``⌊(z − origin)·scale⌋`` is the first tile that z can reach or the one before it,
and one exact comparison with that tile's right edge tells which.
"""

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._reference import CONTINUOUS, ONE_HOT, PAPER, Array, Tiles
from ._tiling import Tiling

ETA, INVERSE_ETA, ORIGIN, SCALE, EDGES = range(5)  # columns

Tilings = Tiling | Sequence[Tiling]


class Table(NamedTuple):
    rows: Array
    ramp: int
    width: int

    @property
    def k(self) -> int:
        return int(self.rows.shape[1]) - EDGES - 1

    def on(self, rows: Array) -> "Table":
        """The same table, with its rows held by another library or device."""
        return Table(rows, self.ramp, self.width)

    def tiles(self) -> Tiles:
        """All tiles, to broadcast against inputs of shape ``(…, rows, 1)``."""
        rows = self.rows
        left, right, high = rows[..., EDGES:-1], rows[..., EDGES + 1 :], rows[..., -1:]
        eta, inverse = rows[..., ETA : ETA + 1], rows[..., INVERSE_ETA : INVERSE_ETA + 1]
        return Tiles(left, right, high, eta, inverse, self.ramp)


class Spec(NamedTuple):
    """What to compute, in plain values: enough to build the table for any working type."""

    keys: tuple[str, ...]  # one per tiling
    closed: str | None  # None for FTA; for TA, "both" or "left"
    k: int
    features: int | None

    def check(self, features: int | None) -> None:
        if self.features is not None and features != self.features:
            raise ValueError(
                f"the tiling has bounds for {self.features} features, but the input has {features}"
            )

    def outputs(self, features: int) -> int:
        """The width of the output for an input of this width."""
        self.check(features)
        return features * len(self.keys) * self.k


def specify(tiling: Tilings, closed: str | None = None) -> Spec:
    """Check that one or several tilings can share a table."""
    if isinstance(tiling, Tiling):
        return Spec((tiling._key,), closed, tiling.tiles, tiling.features)
    listed = isinstance(tiling, list | tuple) and all(isinstance(t, Tiling) for t in tiling)
    if not (listed and tiling):
        raise TypeError(f"tiling must be a Tiling or a list of them, got {tiling!r}")
    counts = [t.features for t in tiling if t.features is not None]
    for name, found in (
        ("tiles", [t.tiles for t in tiling]),
        ("ramp", [t.ramp for t in tiling]),
        ("features", counts),
    ):
        if len(set(found)) > 1:
            raise ValueError(f"tilings in a list must have the same {name}, got {found}")
    features = counts[0] if counts else None
    return Spec(tuple(t._key for t in tiling), closed, tiling[0].tiles, features)


@functools.lru_cache(maxsize=256)
def build(spec: Spec, dtype: str) -> Table:
    """The table in NumPy. Its rows run by feature, then by tiling."""
    settings = [json.loads(key) | ({"eta": 0} if spec.closed else {}) for key in spec.keys]
    tilings = [Tiling(**each) for each in settings]
    rows = np.empty((spec.features or 1, len(tilings), EDGES + spec.k + 1), dtype)
    for row, t in zip(rows.swapaxes(0, 1), tilings, strict=True):
        row[:, EDGES:], row[:, ETA], row[:, INVERSE_ETA] = t._rounded(dtype)
        with np.errstate(over="ignore"):  # then the window is the whole tiling
            row[:, ORIGIN] = np.add(t.low, t.eta) + np.divide(t.delta, 2)
            row[:, SCALE] = np.divide(1, t.delta)
    ramp = CONTINUOUS if tilings[0].ramp == "continuous" else PAPER
    return Table(
        rows.reshape(-1, rows.shape[-1]),
        ONE_HOT if spec.closed == "left" else ramp,
        max(t.max_active for t in tilings),
    )
