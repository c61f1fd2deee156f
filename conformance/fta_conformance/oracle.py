"""TA and FTA on one number at a time, in plain Python. It shares no code with the library.

A float32 operation is a float64 one and a rounding: for +, −, × and ÷ that is exact.
"""

import ctypes
import functools
import itertools
import math
from typing import NamedTuple


class Settings(NamedTuple):
    """A tiling. Tuples hold one value per feature."""

    low: float | tuple[float, ...]
    high: float | tuple[float, ...]
    tiles: int
    eta: float | tuple[float, ...] | None = None
    ramp: str = "paper"

    def of(self, feature: int) -> tuple[float, float, int, float]:
        """low, high, k and η of one feature."""
        low, high = _pick(self.low, feature), _pick(self.high, feature)
        eta = (high - low) / self.tiles if self.eta is None else _pick(self.eta, feature)
        return low, high, self.tiles, eta


def _pick(value: float | tuple[float, ...], feature: int) -> float:
    return value[feature] if isinstance(value, tuple) else value


def rounded(x: float, bits: int) -> float:
    return ctypes.c_float(x).value if bits == 32 else x


@functools.lru_cache(maxsize=1024)
def edges(low: float, high: float, k: int, bits: int) -> list[float]:
    inner = [(low * (k - j) + high * j) / k for j in range(1, k)]
    return [rounded(edge, bits) for edge in (low, *inner, high)]


def overflow(z: float, low: float, high: float, bits: int) -> list[tuple[float, float]]:
    """The value and slope of the distance below the range, and of that above it."""
    if math.isnan(z):
        return [(math.nan, 0.0)] * 2
    low, high = rounded(low, bits), rounded(high, bits)
    below = (rounded(low - z, bits), -1.0) if z < low else (0.0, 0.0)
    return [below, (rounded(z - high, bits), 1.0) if z > high else (0.0, 0.0)]


def tiles(
    z: float, low: float, high: float, k: int, eta: float, kind: str, bits: int
) -> list[tuple[float, float]]:
    """The value and slope of each tile. ``kind`` is a ramp, or TA's "both" or "left"."""
    if math.isnan(z):
        return [(math.nan, 0.0)] * k
    e, eta = edges(low, high, k, bits), rounded(eta, bits)
    result = []
    for j in range(k):
        d = rounded(max(e[j] - z, z - e[j + 1], 0.0), bits)
        sign = 1.0 if z < e[j] else -1.0
        if d == 0:
            yields = kind == "left" and z == e[j + 1] and j < k - 1
            result.append((0.0 if yields else 1.0, 0.0))
        elif kind == "paper" and d <= eta:
            result.append((rounded(1 - d, bits), sign))
        elif kind == "continuous" and d < eta:
            r = rounded(1 / eta, bits)
            result.append((rounded(rounded(eta - d, bits) * r, bits), sign * r))
        else:
            result.append((0.0, 0.0))
    return result


def position(z: float, edges: list[float], gap: bool, bits: int) -> tuple[float, float]:
    """The position in tiles among uneven edges, and its slope."""
    if math.isnan(z):
        return -math.inf if gap else math.nan, 0.0
    for j, (left, right) in enumerate(itertools.pairwise(edges)):
        if left <= z < right:
            width = rounded(right - left, bits)
            fraction = rounded(rounded(z - left, bits) / width, bits)
            return rounded(j + fraction, bits), rounded(1 / width, bits)
    return 0.0 if z < edges[0] else len(edges) - 1.0, 0.0


def edge_slopes(z: float, edges: list[float]) -> dict[int, float]:
    """The slope of the position in each edge that it depends on, by that edge's number."""
    for j, (left, right) in enumerate(itertools.pairwise(edges)):
        if left <= z < right:
            return {j: (z - right) / (right - left) ** 2, j + 1: (left - z) / (right - left) ** 2}
    return {}
