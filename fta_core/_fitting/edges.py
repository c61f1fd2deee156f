"""Edges that follow a column's quantiles."""

import numpy as np

from .bounds import fit_range, is_constant, kept_range

UNIFORM = 0.2  # the share of the spacing that is even, which leaves some edges for a long tail
HEAVIEST = 2  # tiles: the most that one repeated value counts for


def edges_of_column(
    values: np.ndarray,
    extremes: tuple[float, float],
    tiles: int,
    coverage: float | None,
    dtype: np.dtype,
) -> np.ndarray:
    """Equal steps of a mix of two distributions: that of the values, and a uniform one."""
    low, high = kept_range(values, extremes, coverage)
    check_size(low, high, dtype)
    # The ends are added since a sample can miss a rare one.
    values = np.append(values.astype(float).clip(low, high), [low, high]).astype(dtype)
    info = np.finfo(dtype)
    values[abs(values) < info.tiny / info.eps] = 0  # a tile among these would be infinitely steep
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == 1 or is_constant(low, high):
        return _made_up(low / 2 + high / 2, tiles, dtype)

    counts[[0, -1]] = np.maximum(counts[[0, -1]] - 1, 1)
    shares = _capped(counts, max(1, tiles // HEAVIEST))
    middles, distinct = np.cumsum(shares) - shares / 2, distinct.astype(float)
    mix = (1 - UNIFORM) * _from_0_to_1(middles) + UNIFORM * _from_0_to_1(distinct)
    # `interp` can step back by a rounding between values that are close together.
    return np.maximum.accumulate(np.interp(np.linspace(0, 1, tiles + 1), mix, distinct))


def constant_of(edges: np.ndarray, dtype: np.dtype) -> float | None:
    """If these edges were made up for a column that had one value or none, that value or 0."""
    tiles = len(edges) - 1
    tolerance = 1e-4 * (edges[-1] - edges[0])
    middle = edges[tiles // 2 : tiles // 2 + 2].mean()
    constant = float(middle) if abs(middle) > tolerance else 0.0
    return constant if abs(edges - _made_up(constant, tiles, dtype)).max() <= tolerance else None


def _made_up(constant: float, tiles: int, dtype: np.dtype) -> np.ndarray:
    """Even edges. Their width is no round number, so that those of a flag such as ±1 differ."""
    low, high = fit_range(np.empty(0), (constant, constant), tiles, 1, dtype)
    return constant + (np.linspace(low, high, tiles + 1) - constant) * np.pi / 3


def check_size(low: float, high: float, dtype: np.dtype) -> None:
    if not max(-low, high, high - low) <= float(np.finfo(dtype).max):
        raise ValueError(f"data from {low:g} to {high:g} is too large for edges in {dtype}")


def _capped(counts: np.ndarray, parts: int) -> np.ndarray:
    """The counts, cut so that none is over one of ``parts`` equal parts of their new total.

    Tiles cannot tell equal values apart. Without the cap, a column that is mostly 0 would spend
    most of its tiles on the empty stretch next to 0.
    """
    rising = np.sort(counts)
    without_largest = np.cumsum(rising)[::-1][:parts]  # the total less the 0, 1, 2, … largest
    cap = np.min(without_largest / (parts - np.arange(len(without_largest))))
    return np.minimum(counts, max(cap, rising[0]))


def _from_0_to_1(rising: np.ndarray) -> np.ndarray:
    return (rising - rising[0]) / (rising[-1] - rising[0])
