"""The mathematics of TA and FTA, written once against an Array API namespace ``xp``.

No product feeds a sum, so fused multiply-add cannot change a bit. tf2onnx turns a ``where`` into
products, unless it tests for NaN or has a constant that is not finite. So no other has an infinity
in the branch that it discards.

The CPU kernels compile these same functions, with SIMD vectors for arrays.
"""

import math
from typing import NamedTuple

from ._branches import at_least, at_most, bounded, positive_part, zero_unless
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
    ramp_reaches_1: bool = False  # whether η·(1/η) is known to round to 1


def distance(xp: Namespace, z: Array, t: Tiles) -> Array:
    """How far ``z`` lies outside each tile: 0 inside it. For NaN it is 0 or NaN."""
    return positive_part(xp, t.left - z) + positive_part(xp, z - t.right)


def values(xp: Namespace, z: Array, t: Tiles) -> Array:
    """The activation of each tile."""
    is_nan = xp.isnan(z)
    peak = xp.where(is_nan, math.nan, xp.ones_like(t.high))
    if t.ramp == CONTINUOUS:
        d = distance(xp, xp.where(is_nan, t.high, z), t)  # so that NaN has no slope
        ramp = positive_part(xp, t.eta - d) * xp.where(is_nan, math.nan, t.inverse_eta)
        return ramp if t.ramp_reaches_1 else xp.where(d > 0.0, ramp, peak)
    d = distance(xp, z, t)
    active = ~(d > t.eta)  # as it is for NaN
    if t.ramp == ONE_HOT:
        active = active & ((z != t.right) | (z == t.high))
    return zero_unless(xp, active, peak - bounded(xp, d, t.eta))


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
    inside = xp.where(xp.isnan(z), math.nan, xp.zeros_like(low))
    known = xp.where(xp.isnan(z), low, z)
    sides = (inside + positive_part(xp, x) for x in (low - known, known - high))
    return xp.concat([x[..., None] for x in sides], axis=-1)  # torch 2.9 mis-stacks a DTensor


def position(
    xp: Namespace, z: Array, passed: Array, left: Array, width: Array, end: Array, gap: Array
) -> Array:
    """z's position in tiles, given how many it has passed, and the next one's edge and `divisor`.

    From ``end`` on it has passed them all. NaN stays NaN, or becomes −inf where ``gap`` is above 0.
    """
    offset = xp.where(z < end, at_most(xp, at_least(xp, z - left, 0.0), width), 0.0)
    # NaN has passed no tile, so this is −1/0 or 0/0. TFLite would make a constant −inf finite.
    if_nan = xp.where(gap > 0.0, -1.0, xp.zeros_like(gap)) / passed
    return xp.where(xp.isnan(z), if_nan, passed + offset / width)


def divisor(xp: Namespace, width: Array) -> Array:
    """The width of a tile, or 1 if it is empty, as any input then lies 0 into it."""
    return xp.where(width == 0.0, 1.0, width)


def width_around(xp: Namespace, z: Array, left: Array, right: Array) -> Array:
    """The width of the tile if it holds z, and otherwise 0."""
    return xp.where((left <= z) & (z < right), right - left, 0.0)


def per_width(xp: Namespace, x: Array, width: Array) -> Array:
    """``x / width``, or 0 where the width is. Both sides are guarded, to keep gradients finite."""
    return xp.where(width > 0.0, x, 0.0) / divisor(xp, width)


def are_in_order(left: Array, right: Array) -> Array:
    """Whether two neighbouring edges do not fall, and are a finite distance apart."""
    return (left <= right) & (right - left < math.inf)
