"""`fit_edges`, and the tiling that goes with edges."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

import numpy as np
from numpy.typing import DTypeLike

from ._backends.registry import backend_of
from ._fitting.bounds import check_coverage
from ._fitting.edges import edges_of_column
from ._fitting.sample import Sample
from ._spec import Tilings, as_spec
from ._tiling import Tiling
from ._types import Array
from .data import Data, Examples


def fit_edges(
    data: Data,
    tiles: int = 20,
    coverage: float = 0.99,
    axis: int = -1,
    dtype: DTypeLike | None = None,
    return_gaps: bool = False,
    steps: int | None = None,
) -> Array:
    """Edges for `tile_position` that give each tile of a feature a similar share of the data.

    Args:
        data: ``(…, d)``. An array, a DataFrame, or an iterable of batches of either.
            NaN and inf are left out.
        tiles: The number of tiles k.
        coverage: The central share of each feature that lies between its first and last edge.
        axis: The axis that holds the d features.
        dtype: "float32" or "float64". By default it is the type that the data computes in.
        return_gaps: Whether to return ``(edges, gaps)``. ``gaps`` has shape ``(d,)``, and is 1
            for a feature that had a NaN, and otherwise 0.
        steps: How many batches to read. Data that repeats for ever needs it.

    Returns:
        ``(d, k + 1)``. For an array it is in the same library and on the same device. For any other
        data it is in NumPy.

    Example:
        >>> fit_edges([[1], [2], [4], [8], [100]], tiles=4).round(1)
        array([[  1. ,   2.5,   5.8,  40.4, 100. ]])
    """
    Tiling.of_positions(tiles)  # check the settings before the data is read
    check_coverage(coverage)
    sample, examples = Sample(), Examples.of(data, axis, steps)
    for rows in examples:
        sample.add(rows)
    dtype = np.promote_types(sample.rows().dtype if dtype is None else dtype, np.float32)
    columns = sample.columns(examples.names)
    edges = np.stack([edges_of_column(*column, tiles, coverage, dtype) for column in columns])

    backend = backend_of(data)
    found = [backend.from_numpy(x.astype(dtype), data) for x in (edges, sample.has_nan)]
    return tuple(found) if return_gaps else found[0]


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
