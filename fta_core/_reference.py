"""The mathematics of TA and FTA, written once against an Array API namespace ``xp``.

Every branch is a ``where``: frameworks disagree on the gradient of ``maximum`` at a tie, and agree
on that of ``where``. No product feeds a sum, so fused multiply-add cannot change a bit.
The CPU kernels compile these same functions, with SIMD vectors for arrays.
"""

import math
from typing import NamedTuple

from ._types import Array, Namespace

PAPER, CONTINUOUS, ONE_HOT = range(3)  # TA with closed tiles is PAPER at η = 0
ACTIVE = 1e-5  # the least |output| that a diagnosis counts as active


class Tiles(NamedTuple):
    """Some tiles, as arrays that broadcast against the input."""

    left: Array
    right: Array
    high: Array
    eta: Array
    inverse_eta: Array
    ramp: int


def distance(xp: Namespace, z: Array, t: Tiles) -> Array:
    """How far ``z`` lies outside each tile: 0 inside it, and for NaN."""
    return xp.where(z < t.left, t.left - z, xp.where(z > t.right, z - t.right, 0.0))


def values(xp: Namespace, z: Array, t: Tiles) -> Array:
    """The activation of each tile."""
    d = distance(xp, z, t)
    peak = xp.where(xp.isnan(z), math.nan, xp.ones_like(z))
    if t.ramp == CONTINUOUS:
        return xp.where(d > 0.0, xp.where(d < t.eta, (t.eta - d) * t.inverse_eta, 0.0), peak)
    active = d <= t.eta
    if t.ramp == ONE_HOT:
        active = active & ((z != t.right) | (z == t.high))
    return xp.where(active, peak - d, 0.0)


def times_slopes(xp: Namespace, z: Array, t: Tiles, factor: Array) -> Array:
    """Each tile's slope times ``factor``; 0 where the slope is 0, even if the factor is NaN."""
    d = distance(xp, z, t)
    if t.ramp == CONTINUOUS:
        on_ramp, factor = d < t.eta, factor * t.inverse_eta
    else:
        on_ramp = d <= t.eta
    return xp.where(on_ramp & (d > 0.0), xp.where(z < t.left, factor, -factor), 0.0)


def roles(xp: Namespace, z: Array, t: Tiles) -> tuple[Array, Array, Array, Array]:
    """For a diagnosis: each tile's value, and whether it holds z, is active and has a slope."""
    value, slope = values(xp, z, t), times_slopes(xp, z, t, xp.ones_like(z))
    holds = values(xp, z, t._replace(ramp=ONE_HOT, eta=0.0)) == 1.0
    return value, holds, (value > ACTIVE) | (value < -ACTIVE), slope != 0.0


def overflow(xp: Namespace, z: Array, low: Array, high: Array) -> Array:
    """How far ``z`` lies below ``low`` and above ``high``, on a new last axis."""
    inside = xp.where(xp.isnan(z), math.nan, xp.zeros_like(z))
    sides = xp.where(z < low, low - z, inside), xp.where(z > high, z - high, inside)
    return xp.concat([x[..., None] for x in sides], axis=-1)  # torch 2.9 mis-stacks a DTensor


def position(xp: Namespace, z: Array, left: Array, right: Array, tile: Array, gap: Array) -> Array:
    """z's position in tiles, given the number and the edges of the tile that is nearest to it.

    NaN stays NaN, or becomes −inf where ``gap`` is above 0.
    """
    zero, width = xp.zeros_like(z), width_around(xp, z, left, right)
    if_nan = xp.where(gap > 0.0, -math.inf, zero + math.nan)
    outside = xp.where(right <= z, 1.0, xp.where(xp.isnan(z), if_nan, zero))
    return tile + xp.where(width > 0.0, per_width(xp, z - left, width), outside)


def width_around(xp: Namespace, z: Array, left: Array, right: Array) -> Array:
    """The width of the tile if it holds z, and otherwise 0."""
    return xp.where((left <= z) & (z < right), right - left, 0.0)


def per_width(xp: Namespace, x: Array, width: Array) -> Array:
    """``x / width``, or 0 where the width is. Both sides are guarded, to keep gradients finite."""
    return xp.where(width > 0.0, x, 0.0) / xp.where(width > 0.0, width, 1.0)


def are_in_order(left: Array, right: Array) -> Array:
    """Whether two neighbouring edges do not fall, and are a finite distance apart."""
    return (left <= right) & (right - left < math.inf)
