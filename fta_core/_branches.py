"""The reference's branches. Each means a ``where``, whose gradient every framework agrees on.

But in ONNX Runtime and TFLite, a ``where`` takes ten times as long as a sum. So a namespace whose
graphs may go there says so, and has ``relu``, ``clamp_min`` and ``clamp_max``, as in torch.
Those may turn NaN into a number, so the reference never relies on what a branch does to it.
"""

from ._types import Array, Namespace


def is_exported(xp: Namespace) -> bool:
    return getattr(xp, "is_exported", False)


def positive_part(xp: Namespace, x: Array) -> Array:
    """It has no slope at 0."""
    return xp.relu(x) if is_exported(xp) else xp.where(x > 0.0, x, 0.0)


def at_least(xp: Namespace, x: Array, limit: Array) -> Array:
    """At the limit, it has the slope of x."""
    return xp.clamp_min(x, limit) if is_exported(xp) else xp.where(x < limit, limit, x)


def at_most(xp: Namespace, x: Array, limit: Array) -> Array:
    """At the limit, it has the slope of x."""
    return xp.clamp_max(x, limit) if is_exported(xp) else xp.where(x > limit, limit, x)


def zero_unless(xp: Namespace, condition: Array, x: Array) -> Array:
    """x must be `bounded`."""
    return x * xp.astype(condition, x.dtype) if is_exported(xp) else xp.where(condition, x, 0.0)


def bounded(xp: Namespace, x: Array, limit: Array) -> Array:
    """For an x that is discarded above the limit. Only a product needs this, as 0·inf is NaN."""
    return xp.clamp_max(x, limit) if is_exported(xp) else x
