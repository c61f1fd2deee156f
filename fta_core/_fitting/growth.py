"""Widen a column's edges to cover a stream that has moved past them."""

import numpy as np

from .bounds import kept_range

BEYOND = 0.01  # the share of new values that may lie past an end, as chance would put them there
HEADROOM = 0.3  # of the old range, added past the new values, so that the edges move seldom


def grown(
    edges: np.ndarray, values: np.ndarray, extremes: tuple[float, float], coverage: float | None
) -> np.ndarray:
    """Edges that cover all that these did. They are the same numbers unless an end has to move."""
    low, high = kept_range(values, extremes, coverage)
    edges = _grown_upwards(edges.astype(float), values, high)
    return -_grown_upwards(-edges[::-1], -values, -low)[::-1]


def _grown_upwards(edges: np.ndarray, values: np.ndarray, high: float) -> np.ndarray:
    tiles, end, span = len(edges) - 1, edges[-1], _span(edges)
    near = end + span / tiles / 2  # up to here, a value loses little by counting as the end
    beyond = values[values > near]
    is_lone = len(beyond) == 1 and len(values) >= 8
    if high <= near or len(beyond) <= BEYOND * len(values) or is_lone:
        return edges

    # The new stretch gets its share of the tiles by width, but never most of them. If the values
    # have jumped, the empty part of it gets just one.
    start, stop = max(end, float(beyond.min()) - span / tiles), high + HEADROOM * span
    share = (stop - start) / (stop - start + span)
    count = min(max(round(tiles * share), 1), tiles // 2)
    if count > 1 and start > near:
        stretch = np.linspace(start, stop, count)
    else:
        stretch = np.linspace(end, stop, count + 1)[1:] if count else np.array([stop])
    in_proportion = np.interp(
        np.linspace(0, tiles, tiles + 1 - len(stretch)), range(tiles + 1), edges
    )
    return np.concatenate([in_proportion, stretch])


def _span(edges: np.ndarray) -> float:
    """The width of the range, in which a tile over a tail or an earlier jump counts for little."""
    widths = np.diff(edges)
    typical = np.median(widths[widths > 0]) if widths.any() else 0
    return float(np.minimum(widths, len(widths) * typical).sum())
