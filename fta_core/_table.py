"""The table of edges that the reference and every kernel read.

A table has one row per tiling: η, 1/η, an origin, a scale, then the k + 1 edges. Inputs take the
rows in turn, so one row serves all features, and d rows give each feature its own.

The tiles that an input z activates lie in a window of ``width`` tiles. It starts at tile
``⌊(z − origin)·scale⌋``, kept within 0 … k − width. The origin leans by a bound on the rounding
error, so that the window never starts too late, and the width allows for the lean.
"""

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._reference import CONTINUOUS, ONE_HOT, PAPER, Array, Namespace, Tiles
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


def window_start(xp: Namespace, z: Array, origin: Array, scale: Array, last: Array) -> Array:
    """The first tile of z's window, from 0 to ``last``, before it is truncated to an integer."""
    start = (z - origin) * scale
    start = xp.where(start > 0.0, start, 0.0)  # NaN goes to 0 too
    return xp.where(start < last, start, last)


class Spec(NamedTuple):
    """What to compute."""

    key: str  # all that `build` needs, as text, which compilers can carry
    copies: int  # tilings per feature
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
        return features * self.copies * self.k


def specify(tiling: Tilings, closed: str | None = None) -> Spec:
    """Check that one or several tilings can share a table. ``closed`` selects TA."""
    prefix = f"{closed}:" if closed else ""
    if isinstance(tiling, Tiling):
        return Spec(prefix + tiling._key, 1, tiling.tiles, tiling.features)
    is_list = isinstance(tiling, list | tuple) and all(isinstance(t, Tiling) for t in tiling)
    if not (is_list and tiling):
        raise TypeError(f"tiling must be a Tiling or a list of them, got {tiling!r}")
    counts = [t.features for t in tiling if t.features is not None]
    for name, found in (
        ("tiles", [t.tiles for t in tiling]),
        ("ramp", [t.ramp for t in tiling]),
        ("features", counts),
    ):
        if len(set(found)) > 1:
            raise ValueError(f"tilings in a list must have the same {name}, got {found}")
    key = prefix + ",".join([t._key for t in tiling])
    return Spec(key, len(tiling), tiling[0].tiles, counts[0] if counts else None)


def listed(tiling: Tilings) -> Sequence[Tiling]:
    return (tiling,) if isinstance(tiling, Tiling) else tiling


def freeze(tiling: Tilings) -> Tilings:
    """A checked copy for a layer to keep: one tiling, or a tuple of several."""
    return tuple(listed(tiling)) if specify(tiling).copies > 1 else listed(tiling)[0]


@functools.lru_cache(maxsize=256)
def build(key: str, dtype: str) -> Table:
    """The table in NumPy. Its rows run by feature, then by tiling."""
    closed, brace, rest = key.partition("{")
    settings = json.loads(f"[{brace}{rest}]")
    tilings = [Tiling(**each | ({"eta": 0} if closed else {})) for each in settings]
    spec = specify(tilings)
    rows = np.empty((spec.features or 1, spec.copies, EDGES + spec.k + 1), dtype)
    for row, t in zip(rows.swapaxes(0, 1), tilings, strict=True):
        row[:, EDGES:], row[:, ETA], row[:, INVERSE_ETA] = t._rounded(dtype)
        with np.errstate(over="ignore"):  # then the window is the whole tiling
            row[:, ORIGIN] = np.add(t.low, t.eta) + t._slack(dtype)
            row[:, SCALE] = np.divide(1, t.delta)
    ramp = CONTINUOUS if tilings[0].ramp == "continuous" else PAPER
    return Table(
        rows.reshape(-1, rows.shape[-1]),
        ONE_HOT if closed == "left:" else ramp,
        max(t.max_active for t in tilings),
    )
