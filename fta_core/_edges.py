"""`fit_edges`, and the tiling that goes with edges."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import check_shape
from ._backends.registry import backend_of
from ._fitting.bounds import check_coverage
from ._fitting.edges import check_size, edges_of_column
from ._fitting.growth import grown
from ._position import tile_position
from ._spec import Tilings, as_spec
from ._tiling import Tiling
from ._types import Array, Missing
from .data import Data, Examples, to_numpy


def fit_edges(
    data: Data,
    tiles: int | None = None,
    coverage: float | None = None,
    axis: int = -1,
    dtype: DTypeLike | None = None,
    return_gaps: bool = False,
    steps: int | None = None,
    *,
    missing: Missing = "seen",
    edges: Array | None = None,
    gaps: Array | None = None,
    grow: bool = False,
) -> Array:
    """Edges for `tile_position` that give each tile of a feature a similar share of the data.

    Args:
        data: ``(…, d)``. An array, a DataFrame, or an iterable of batches of either.
            NaN and inf are left out.
        tiles: The number of tiles k. The default is that of ``edges``, or else 20.
        coverage: The central share of each feature that lies between its first and last edge. By
            default all of it does, apart from wild values.
        axis: The axis that holds the d features.
        dtype: "float32" or "float64". By default it is that of ``edges``, or else the type that
            the data computes in.
        return_gaps: Whether to return ``(edges, gaps)``. ``gaps`` has shape ``(d,)``, and is 1
            for a feature in which NaN means a missing value, and otherwise 0.
        steps: How many batches to read. Data that repeats for ever needs it.
        missing: Which features can have missing values: those in which NaN has been ``"seen"``,
            or ``"any"``. With ``"any"``, a feature may have no values at all.
        edges: ``(d, k + 1)``, from an earlier fit. A feature that is wholly missing keeps its own.
        gaps: ``(d,)``, from an earlier fit. They stay, whether or not this data has NaN.
        grow: Whether to keep the range of the earlier ``edges``, and only widen it where the data
            has moved past it. Use `refit_weights` to follow them.

    Returns:
        ``(d, k + 1)``. For an array it is in the same library and on the same device. For any other
        data it is in NumPy.

    Example:
        >>> from fta_core import fit_edges
        >>> fit_edges([[1], [2], [4], [8], [100]], tiles=4).round(1)
        array([[  1. ,   2.5,   5.8,  40.4, 100. ]])
        >>> fit_edges([[3], [4], [4.8]], edges=[[0, 1, 2, 3, 4]], grow=True).round(1)
        array([[0. , 1.3, 2.7, 4. , 6. ]])
    """
    earlier = None if edges is None else to_numpy(edges)
    tiles = _checked_tiles(tiles, earlier)  # the settings are checked before the data is read
    check_coverage(coverage)
    if missing not in ("seen", "any"):
        raise ValueError(f"missing must be 'seen' or 'any', got {missing!r}")
    examples = Examples.of(data, axis, steps)
    sample = examples.sample
    if dtype is None:
        dtype = sample.rows().dtype if earlier is None else earlier.dtype
    dtype, d = np.promote_types(dtype, np.float32), len(sample.least)
    found, known = np.zeros((d, tiles + 1)), np.full(d, missing == "any")
    if earlier is not None:
        tile_position(np.zeros(d), earlier, impl="reference")  # checks them
        found[:] = earlier
    if gaps is not None:
        check_shape("gaps", to_numpy(gaps), (d,))
        known |= to_numpy(gaps) > 0

    for i in range(d):
        values, extremes = sample.column(i, examples.names, may_be_empty=known[i])
        if earlier is None or (extremes and not grow):
            found[i] = edges_of_column(values, extremes or (0, 0), tiles, coverage, dtype)
        elif extremes:
            found[i] = grown(found[i], values, extremes, coverage, dtype)
            check_size(found[i, 0], found[i, -1], dtype)

    backend = backend_of(data)
    arrays = [backend.from_numpy(x.astype(dtype), data) for x in (found, known | sample.has_nan)]
    return tuple(arrays) if return_gaps else arrays[0]


def _checked_tiles(tiles: int | None, earlier: np.ndarray | None) -> int:
    if earlier is None:
        return Tiling.of_positions(20 if tiles is None else tiles).tiles
    if earlier.ndim not in (1, 2) or tiles not in (None, earlier.shape[-1] - 1):
        raise ValueError(f"edges must have shape (d, tiles + 1), got {earlier.shape}")
    return Tiling.of_positions(earlier.shape[-1] - 1).tiles


def tiling_for(tiling: Tilings | None, edges: np.ndarray | None) -> Tilings:
    """The tiling that was given, or else the usual one for positions among these edges."""
    if edges is None:
        if tiling is None or hasattr(tiling, "shape"):
            raise TypeError("give a tiling, or give edges by keyword, as in edges=layer.edges")
        return tiling
    tiles = edges.shape[-1] - 1
    if tiling is None:
        return Tiling.of_positions(tiles)
    first, *others = as_spec(tiling).tilings
    if (
        others
        or first.tiles != tiles
        or np.any(first.low)
        or np.any(np.not_equal(first.high, tiles))
    ):
        raise ValueError(f"with these edges, one tiling must cover [0, {tiles}], got {tiling}")
    return tiling
