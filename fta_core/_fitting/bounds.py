"""The range that holds most of a column."""

import math

import numpy as np
from numpy.typing import DTypeLike

CENTRAL, FENCE = 0.99, 3  # a value is wild if it lies this many central ranges outside that range
FEWEST = 20  # among fewer values than this, none is wild


def check_coverage(coverage: float | None) -> None:
    if coverage is None:
        return
    if np.ndim(coverage):  # as from `adapt(model, x, y)`
        raise TypeError("coverage must be one number. Pass only the inputs, and no labels.")
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage must be above 0 and at most 1, got {coverage}")


def central_range(
    values: np.ndarray, extremes: tuple[float, float], coverage: float
) -> tuple[float, float]:
    """The central ``coverage`` of the values, or all of them if that is a single value."""
    low, high = _quantiles(values[np.isfinite(values)], extremes, coverage)
    return extremes if is_constant(low, high) else (low, high)


def kept_range(
    values: np.ndarray, extremes: tuple[float, float], coverage: float | None
) -> tuple[float, float]:
    """The central ``coverage`` of these finite values. With None, all of them but wild ones."""
    if coverage is not None:
        return central_range(values, extremes, coverage)
    # The centre leaves out the least and the greatest, or a small sample could have none wild.
    central = min(CENTRAL, 1 - 3 / values.size) if values.size >= FEWEST else CENTRAL
    low, high = _quantiles(values, extremes, central)
    if _inside_fence(np.array(extremes), low, high).all():
        return extremes
    # If most values are the same, only the others say how far apart values usually are.
    least, most = _quantiles(values[values != np.median(values)], extremes, central)
    values = np.append(values, extremes)  # which a sample can miss
    tame = values[_inside_fence(values, min(low, least), max(high, most))]
    return float(tame.min()), float(tame.max())


def _inside_fence(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (low - FENCE * (high - low) <= values) & (values <= high + FENCE * (high - low))


def _quantiles(
    values: np.ndarray, extremes: tuple[float, float], coverage: float
) -> tuple[float, float]:
    """Rounded outwards to values that occur: between a flag's 0 and 1 there is nothing to tile."""
    if coverage == 1 or not values.size:
        return extremes
    last = values.size - 1
    ranks = math.floor(last * ((1 - coverage) / 2)), math.ceil(last * ((1 + coverage) / 2))
    # One rank at a time, as NumPy then selects with SIMD, ten times as fast as `quantile`.
    low, high = (float(np.partition(values, rank)[rank]) for rank in ranks)
    return low, high


def is_constant(low: float, high: float) -> bool:
    """Whether the two differ only as 0.1 + 0.2 does from 0.3."""
    return high - low <= _narrowest(low, high, np.float64)


def fit_range(
    values: np.ndarray,
    extremes: tuple[float, float],
    tiles: int,
    coverage: float,
    dtype: DTypeLike = "float32",
) -> tuple[float, float]:
    """The central ``coverage`` of the values, widened until its edges stay apart in ``dtype``."""
    low, high = central_range(values, extremes, coverage)
    if high - low <= _narrowest(low, high, dtype):
        low, high = extremes
    narrowest = _narrowest(low, high, dtype)
    if high - low > tiles * narrowest:
        return low, high

    middle, delta = low / 2 + high / 2, 4 * narrowest
    if high - low <= narrowest:  # a constant has no scale but its own size
        size = abs(middle) if abs(middle) > tiles * delta else 2 * (abs(middle) < delta)
        delta = max(delta, size / tiles)
    low = middle - (tiles // 2 + 0.5) * delta  # inside a tile: an edge would give it no gradient
    return low, low + tiles * delta


def _narrowest(low: float, high: float, dtype: DTypeLike) -> float:
    """The width of the narrowest tile whose edges stay apart here, and whose slope is finite."""
    info = np.finfo(np.promote_types(dtype, np.float32))
    return max(4 * float(info.eps) * max(abs(low), abs(high)), float(info.tiny / info.eps))
