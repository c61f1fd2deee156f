"""Carry what a fused layer has learned over to other edges."""

import numpy as np

from ._activation import fta
from ._arrays import cast, check_shape, working
from ._backends.registry import backend_of
from ._edges import tiling_for
from ._position import tile_position
from ._spec import Spec, Tilings, as_spec
from ._tiling import Tiling
from ._types import Array
from .data import Data, Examples, to_numpy

POINTS = 8  # per tile, at which the old curve and the new one are compared
# How much a point counts. Whatever the new tiles cannot match then falls where least was learned.
IN_NEW_TILES, IN_OLD_TILES, IN_DATA = 0.1, 1, 20
RIDGE = 1e-6  # which settles the rows that no point can tell apart
MOST_TILES = 1024


def refit_weights(
    weight: Array,
    bias: Array | None,
    old: Array | Tilings,
    new: Array,
    tiling: Tilings | None = None,
    *,
    gaps: Array | None = None,
    data: Data | None = None,
) -> tuple[Array, Array | None]:
    """The weight and the bias with which `fta_linear` gives on new edges what it gave on the old.

    Such a layer is a sum of one curve per feature. Each curve is fitted again by least squares,
    and goes on flat past its old ends. Detail that is finer than the new tiles is lost, and so is
    whatever lies beyond them. A feature whose edges are the same keeps its rows bit for bit.

    Args:
        weight: ``(d·k, out)``, in any library.
        bias: ``(out,)``, or None. It takes up a constant that the rows cannot hold.
        old: ``(d, k + 1)``, the edges that the weight was learned on; or the `Tiling` of the raw
            inputs, if it had no edges.
        new: ``(d, k + 1)``, the edges to move to, with at most 1,024 tiles.
        tiling: That of the positions among the edges. It is `Tiling.of_positions` by default.
        gaps: ``(d,)``, as in `tile_position`. A missing value keeps its output exactly.
        data: ``(…, d)``, some inputs. It is not needed, but the curves are then kept most closely
            where those lie, which matters for a feature that has only a few levels.

    Returns:
        The weight and the bias, each with its own library, device and type.

    Example:
        >>> import numpy as np
        >>> from fta_core import Tiling, fta_linear, refit_weights, tile_position
        >>> old, new = [np.linspace(0, 1, 21)], [np.linspace(0, 2, 21)]
        >>> weight, tiling = np.arange(20.0)[:, None], Tiling.of_positions(20)
        >>> fta_linear(tile_position([0.5], old), weight, None, tiling).round()
        array([19.])
        >>> weight, _ = refit_weights(weight, None, old, new)
        >>> fta_linear(tile_position([0.5], new), weight, None, tiling).round()
        array([19.])
    """
    new, rows = to_numpy(new).astype(float), to_numpy(weight).astype(float)
    d, k = (len(new), new.shape[1] - 1) if new.ndim == 2 else (0, 0)
    if rows.ndim != 2 or len(rows) != d * k or not k:
        raise ValueError(
            f"edges of shape (d, k + 1) need a weight of shape (d·k, out), got {new.shape} and "
            f"{rows.shape}"
        )
    if k > MOST_TILES:
        raise ValueError(f"weights can be refitted for at most {MOST_TILES:,} tiles, got {k:,}")
    positions = as_spec(tiling_for(tiling, new))
    bounds = as_spec(old) if isinstance(old, Tiling | Spec) else None
    old = _edges_of(bounds, new.shape) if bounds else to_numpy(old).astype(float)
    if old.shape != new.shape:
        raise ValueError(f"the old edges have shape {old.shape}, and the new ones {new.shape}")
    for edges in old, new:
        tile_position(edges[:, 0], edges, impl="reference")  # raises if they are out of order
    for name, x, shape in ("bias", bias, rows.shape[1:]), ("gaps", gaps, (d,)):
        if x is not None:
            check_shape(name, to_numpy(x), shape)
    sample = np.empty((0, d)) if data is None else Examples.of(data).sample.rows()
    if sample.shape[1] != d:
        raise ValueError(f"there are edges for {d} features, but the data has {sample.shape[1]}")

    # A missing value activates no tile, so it would get the constant without its share of the rows.
    may_shift = np.full(d, bias is not None) & (True if gaps is None else ~(to_numpy(gaps) > 0))
    rows, shift = rows.reshape(d, k, -1), np.zeros(rows.shape[1])
    for i in range(d) if bounds else np.flatnonzero((old != new).any(1)).tolist():
        z, counts = _points(old[i], new[i], sample[:, i])
        if bounds:
            before = fta(z[:, None], bounds.tilings[0].of_feature(i))
        else:
            before = fta(tile_position(z[:, None], old[i]), positions)
        after = np.c_[
            fta(tile_position(z[:, None], new[i]), positions), np.full_like(z, may_shift[i])
        ]
        weighted = after.T * counts
        solved = (
            np.linalg.solve(weighted @ after + RIDGE * np.eye(k + 1), weighted @ before) @ rows[i]
        )
        rows[i], shift = solved[:k], shift + solved[k]
    new_bias = None if bias is None else _like(to_numpy(bias) + shift, bias)
    return _like(rows.reshape(d * k, -1), weight), new_bias


def _points(old: np.ndarray, new: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where to compare one feature's curves, and how much each place counts."""
    tiles = len(old) - 1
    positions = (np.arange(POINTS * tiles) + 0.5) / POINTS
    in_old, in_new = (np.interp(positions, range(tiles + 1), edges) for edges in (old, new))
    low, high = max(old[0], new[0]), min(old[-1], new[-1])
    values = np.sort(values[(low <= values) & (values <= high)])
    in_data = values[(positions / tiles * len(values)).astype(int)] if len(values) else values
    parts = in_new, in_old[(low <= in_old) & (in_old <= high)], in_data
    counts = np.repeat([IN_NEW_TILES, IN_OLD_TILES, IN_DATA], [len(x) for x in parts])
    return np.concatenate(parts), counts


def _edges_of(bounds: Spec, shape: tuple[int, ...]) -> np.ndarray:
    if bounds.out_features(shape[0]) != shape[0] * (shape[1] - 1) or bounds.copies > 1:
        raise ValueError(f"the weight cannot have been learned on {bounds}")
    return np.broadcast_to(bounds.tilings[0].edges, shape)


def _like(numbers: np.ndarray, like: Array) -> Array:
    backend = backend_of(like)
    like = backend.floating(like)
    return cast(backend.xp, backend.from_numpy(numbers.astype(working(like)), like), like.dtype)
