"""The range that holds most of a column."""

import math

import numpy as np
from numpy.typing import DTypeLike


def check_coverage(coverage: float) -> None:
    if np.ndim(coverage):  # as from `adapt(model, x, y)`
        raise TypeError("coverage must be one number. Pass only the inputs, and no labels.")
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage must be above 0 and at most 1, got {coverage}")


def central_range(
    values: np.ndarray, extremes: tuple[float, float], coverage: float, dtype: DTypeLike
) -> tuple[float, float]:
    """The central ``coverage`` of the values, or all of them if that is a single value."""
    values, (low, high) = values[np.isfinite(values)], extremes
    if coverage < 1 and values.size:
        # Rounded outwards to values that occur: between a flag's 0 and 1 there is nothing to tile.
        # One rank at a time, as NumPy then selects with SIMD, ten times as fast as `quantile`.
        last = values.size - 1
        ranks = math.floor(last * ((1 - coverage) / 2)), math.ceil(last * ((1 + coverage) / 2))
        low, high = (float(np.partition(values, rank)[rank]) for rank in ranks)
    return extremes if is_constant(low, high, dtype) else (low, high)


def is_constant(low: float, high: float, dtype: DTypeLike) -> bool:
    """Whether the two differ by no more than rounding."""
    return high - low <= _narrowest(low, high, dtype)


def fit_range(
    values: np.ndarray,
    extremes: tuple[float, float],
    tiles: int,
    coverage: float,
    dtype: DTypeLike = "float32",
) -> tuple[float, float]:
    """The central ``coverage`` of the values, widened until its edges stay apart in ``dtype``."""
    low, high = central_range(values, extremes, coverage, dtype)
    narrowest = _narrowest(low, high, dtype)
    if high - low > tiles * narrowest:
        return low, high

    middle, delta = low / 2 + high / 2, 4 * narrowest
    if is_constant(low, high, dtype):  # a constant has no scale but its own size
        size = abs(middle) if abs(middle) > tiles * delta else 2 * (abs(middle) < delta)
        delta = max(delta, size / tiles)
    low = middle - (tiles // 2 + 0.5) * delta  # inside a tile: an edge would give it no gradient
    return low, low + tiles * delta


def _narrowest(low: float, high: float, dtype: DTypeLike) -> float:
    """The width of the narrowest tile whose edges stay apart here, and whose slope is finite."""
    info = np.finfo(np.promote_types(dtype, np.float32))
    return max(4 * float(info.eps) * max(abs(low), abs(high)), float(info.tiny / info.eps))
