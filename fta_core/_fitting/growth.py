"""Widen a column's edges to cover a stream that has moved past them."""

import math

import numpy as np

from .bounds import FENCE, kept_range
from .edges import constant_of, edges_of_column

BEYOND = 0.01  # the share of a stream that may lie past an end, as a tail does
CROWDED = 3  # tiles: the share of a stream that may lie in one very wide tile
DEVIATIONS = 4  # how far a window's count must exceed such a share, as windows are many
HEADROOM = 0.3  # of the old range, added past the new values, so that the edges move seldom


def grown(
    edges: np.ndarray,
    values: np.ndarray,
    extremes: tuple[float, float],
    coverage: float | None,
    dtype: np.dtype,
) -> np.ndarray:
    """Edges that cover all that these did. They are the same numbers unless they have to move."""
    low, high = kept_range(values, extremes, coverage)
    values = values.astype(float).clip(low, high)
    if (constant := constant_of(edges, dtype)) is None:
        return -_grown_upwards(-_grown_upwards(edges, values)[::-1], -values)[::-1]
    if np.allclose([low, high], constant, rtol=1e-5, atol=0):
        return edges
    # Such edges have no range to keep, but only that one value.
    both = min(low, constant), max(high, constant)
    return edges_of_column(values, both, len(edges) - 1, 1, dtype)


def _grown_upwards(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Past the last edge, or else into a tile that is so wide that it holds no detail."""
    tiles, widths = len(edges) - 1, np.diff(edges)
    widest = tiles * np.median(widths[widths > 0]) if widths.any() else 0
    span = np.minimum(widths, widest).sum()  # in which a tail or an earlier jump counts for little
    margin = span / tiles / 2  # this near an edge, a value loses little by counting as that edge
    for i in tiles, *np.flatnonzero(widths > widest):
        end, limit = edges[i], edges[i + 1] if i < tiles else np.inf
        beyond = values[(end + margin < values) & (values < limit - margin)]
        is_far = beyond > end + FENCE * span
        for group in beyond[is_far], beyond[~is_far]:  # apart, so that no wild value rides along
            if i == tiles:
                has_moved = _exceeds(group, BEYOND * len(values)) or len(group) > len(values) / 4
            else:
                has_moved = _exceeds(np.unique(group), CROWDED / tiles * len(values))
            if has_moved:
                return _stretched(edges, values, group, span, end, limit - margin)
    return edges


def _exceeds(group: np.ndarray, expected: float) -> bool:
    return len(group) > expected + DEVIATIONS * math.sqrt(expected) + 1


def _stretched(
    edges: np.ndarray, values: np.ndarray, group: np.ndarray, span: float, end: float, limit: float
) -> np.ndarray:
    """With tiles for this group of the values, between ``end`` and ``limit``."""
    tiles = len(edges) - 1
    start, stop = max(end, group.min() - span / tiles), min(group.max() + HEADROOM * span, limit)
    # A tail is wide too, but few values are in it, and the stream has not left the first tiles.
    by_width = (stop - start) / (stop - start + span)
    by_move = len(group) / len(values) + np.mean(edges < np.quantile(values, BEYOND))
    count = min(max(round(tiles * min(by_width, 2 * by_move)), 1), tiles // 2)
    if count > 1 and start > end + span / tiles / 2:  # the values have jumped, over one empty tile
        stretch = np.linspace(start, stop, count)
    else:
        stretch = np.linspace(end, stop, count + 1)[1:] if count else np.array([stop])
    kept = np.interp(np.linspace(0, tiles, tiles + 1 - len(stretch)), range(tiles + 1), edges)
    return np.sort(np.concatenate([kept, stretch]))
