"""Samples of inputs, and the bounds that suit them."""

from typing import Any

import numpy as np

from ._api import check_axis
from ._arrays import working
from ._backends import find, floating


def sample(z: Any, axis: int = -1) -> np.ndarray:
    """Any library's array as a NumPy matrix of its working type, with a column per feature."""
    backend = find(z)
    z = np.atleast_1d(backend.to_numpy(floating(backend, z)))
    if not z.size:
        raise ValueError(f"z has no values: its shape is {z.shape}")
    z = np.moveaxis(z, check_axis(axis, z.ndim), -1)
    return z.reshape(-1, z.shape[-1]).astype(working(z), copy=False)


def bounds(z: np.ndarray, tiles: int, coverage: float, per_feature: bool) -> tuple[Any, Any]:
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage must be above 0 and at most 1, got {coverage}")
    if not per_feature:
        return _range(z, tiles, coverage, "z")
    ranges = [_range(x, tiles, coverage, f"feature {i}") for i, x in enumerate(z.T)]
    low, high = zip(*ranges, strict=True)
    return low, high


def _range(x: np.ndarray, tiles: int, coverage: float, name: str) -> tuple[float, float]:
    eps, x = float(np.finfo(x.dtype).eps), x[np.isfinite(x)].astype(np.float64)
    if not x.size:
        raise ValueError(f"{name} has no finite value to take bounds from")
    low, high = np.quantile(x, [(1 - coverage) / 2, (1 + coverage) / 2]).tolist()
    if low == high:  # mostly one value: cover the rest
        low, high = float(x.min()), float(x.max())
    narrowest = 4 * eps * max(abs(low), abs(high))  # of a tile whose edges stay apart
    if high - low > tiles * narrowest:
        return low, high
    delta = max(2 / tiles if low == high else 0, 4 * narrowest)
    low = low / 2 + high / 2 - (tiles // 2 + 0.5) * delta  # an edge would give it no gradient
    return low, low + tiles * delta
