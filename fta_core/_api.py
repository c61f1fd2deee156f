"""The activations: check the arguments, put the features last, and call the array's backend."""

import operator
from typing import Any, Literal

from . import _reference
from ._arrays import cast, differ, merge, repeat, split
from ._backends import find, floating
from ._backends.generic import Backend, Impl, by_row, like_input
from ._reference import Array
from ._table import Spec, Tilings, specify

Closed = Literal["both", "left"]


def fta(
    z: Any, tiling: Tilings, axis: int = -1, flatten: bool = True, impl: Impl = "auto"
) -> Array:
    """The fuzzy tiling activation: 1 in z's tile, a ramp within η of a tile, and 0 beyond.

    Args:
        z: A NumPy, CuPy, torch, JAX, TensorFlow or other Array API array, a list or a number.
        tiling: A `Tiling`, or a list of them, each applied to every feature.
        axis: The feature axis.
        flatten: Whether d features become d·k, or the tiles get a new axis after ``axis``.
        impl: ``"reference"`` avoids the fused kernels; ``"kernel"`` raises where there is none.

    Returns:
        An array of z's library, device and type.

    >>> from fta_core import Tiling
    >>> fta([0.3], Tiling(0, 1, tiles=4))
    array([0.95, 1.  , 0.8 , 0.  ])
    """
    return _activate(z, specify(tiling), axis, flatten, impl)


def ta(
    z: Any,
    tiling: Tilings,
    closed: Closed = "both",
    axis: int = -1,
    flatten: bool = True,
    impl: Impl = "auto",
) -> Array:
    """The tiling activation: 1 in z's tile and 0 elsewhere. It ignores η, and its gradient is 0.

    An input on an edge activates both tiles, as in the paper. ``closed="left"`` gives it to the
    tile on the right alone, which makes a one-hot code. The other arguments are those of `fta`.

    >>> from fta_core import Tiling
    >>> ta([0.25], Tiling(0, 1, tiles=4)), ta([0.25], Tiling(0, 1, tiles=4), closed="left")
    (array([1., 1., 0., 0.]), array([0., 1., 0., 0.]))
    """
    return _activate(z, specify(tiling, check_closed(closed)), axis, flatten, impl)


def fta_vjp(
    z: Any,
    grad_output: Any,
    tiling: Tilings,
    axis: int = -1,
    flatten: bool = True,
    impl: Impl = "auto",
) -> Array:
    """The gradient of z, given that of ``fta(z, tiling, axis, flatten)``, without autodiff.

    >>> from fta_core import Tiling
    >>> fta_vjp([0.3], [1, 10, 100, 1000], Tiling(0, 1, tiles=4))
    array([99.])
    """
    with find(z).scope(z):
        return _pull_back(z, grad_output, specify(tiling), axis, flatten, impl)


def overflow(z: Any, tiling: Tilings, axis: int = -1, flatten: bool = True) -> Array:
    """For each feature, its distance below ``low`` and above ``high``: ``(…, d)`` → ``(…, 2d)``.

    Unlike the tiles it has a gradient at any distance, so it can serve as two linear tiles, or as
    a penalty that pulls inputs back. With several tilings, each gives its own pair.

    >>> from fta_core import Tiling
    >>> overflow([-3, 0.5, 1.25], Tiling(0, 1))
    array([3.  , 0.  , 0.  , 0.  , 0.  , 0.25])
    """
    spec = specify(tiling)
    with find(z).scope(z):
        backend, z, inputs, axis = prepare(z, spec, axis, "auto")
        xp, table = backend.xp, backend.table(spec.key, z)
        inputs, t = repeat(xp, inputs, spec.copies), table.tiles()
        out = _reference.overflow(xp, by_row(xp, inputs, table, 1), t.left[:, :1], t.high)
        return _restore(backend, like_input(xp, out, inputs, 2), z, 2 * spec.copies, axis, flatten)


def _pull_back(z: Any, grad_output: Any, spec: Spec, axis: int, flatten: bool, impl: Impl) -> Array:
    backend, z, inputs, axis = prepare(z, spec, axis, impl)
    xp, copies = backend.xp, spec.copies
    grad = companion(backend, z, grad_output, "grad_output")
    size = copies * spec.k
    if z.ndim == 0:
        expected: tuple[int | None, ...] = (size,)
    else:
        d = z.shape[axis]
        middle = (d and d * size,) if flatten else (d, size)
        expected = (*z.shape[:axis], *middle, *z.shape[axis + 1 :])
    check_shape("grad_output", grad, expected)
    if z.ndim and not flatten:
        grad = merge(xp, xp.moveaxis(grad, (axis, axis + 1), (-2, -1)))
    elif axis != grad.ndim - 1:
        grad = xp.moveaxis(grad, axis, -1)

    out = backend.backward(repeat(xp, inputs, copies), grad, spec.key, impl)
    if copies > 1:
        out = cast(xp, xp.sum(split(xp, out, copies), axis=-1), z.dtype)
    if z.ndim == 0:
        return xp.reshape(out, ())
    return out if axis == z.ndim - 1 else backend.moveaxis(out, -1, axis, z)


def _activate(z: Any, spec: Spec, axis: int, flatten: bool, impl: Impl) -> Array:
    backend = find(z)
    simple = axis == -1 and flatten and spec.copies == 1 and impl == "auto"
    if simple and backend.ready(z):  # the common call, which has nothing to rearrange
        if spec.features:
            spec.check(z.shape[-1])
        return backend.forward(z, spec.key, impl)
    with backend.scope(z):
        return _rearranged(z, spec, axis, flatten, impl)


def _rearranged(z: Any, spec: Spec, axis: int, flatten: bool, impl: Impl) -> Array:
    backend, z, inputs, axis = prepare(z, spec, axis, impl)
    xp, copies = backend.xp, spec.copies
    out = backend.forward(repeat(xp, inputs, copies), spec.key, impl)
    return _restore(backend, out, z, copies * spec.k, axis, flatten)


def _restore(backend: Backend, out: Array, z: Array, size: int, axis: int, flatten: bool) -> Array:
    """Give ``out``, which has ``size`` values per feature on its last axis, z's type and layout."""
    xp = backend.xp
    out = cast(xp, out, z.dtype)
    if z.ndim and not flatten:
        out = split(xp, out, size)
        return backend.moveaxis(out, (-2, -1), (axis, axis + 1), z)
    return out if axis == out.ndim - 1 else backend.moveaxis(out, -1, axis, z)


def prepare(z: Any, spec: Spec, axis: int, impl: Impl) -> tuple[Backend, Array, Array, int]:
    """z's backend, z in floating point, the same with its features last, and the axis from 0."""
    if impl not in ("auto", "reference", "kernel"):
        raise ValueError(f"impl must be 'auto', 'reference' or 'kernel', got {impl!r}")
    backend = find(z)
    z = floating(backend, z)
    inputs = z if z.ndim else backend.xp.reshape(z, (1,))
    axis = check_axis(axis, inputs.ndim)
    if axis != inputs.ndim - 1:
        inputs = backend.xp.moveaxis(inputs, axis, -1)
    spec.check(inputs.shape[-1])
    return backend, z, inputs, axis


def companion(backend: Backend, z: Array, x: Any, name: str) -> Array:
    """A second array argument, which must come from z's library and device."""
    if find(x).xp is not backend.xp:
        raise TypeError(f"{name} must be the same kind of array as z, got {type(x).__name__}")
    x = floating(backend, x, name)
    backend.check_devices(z, x, name)
    return x


def check_shape(name: str, x: Array, expected: tuple[Any, ...]) -> None:
    if x.ndim != len(expected) or any(map(differ, x.shape, expected)):
        raise ValueError(f"{name} must have the output's shape {expected}, got {tuple(x.shape)}")


def check_axis(axis: int, ndim: int) -> int:
    if not hasattr(axis, "__index__"):
        raise TypeError(f"axis must be an integer, got {axis!r}")
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of range for an input with {ndim} dimensions")
    return operator.index(axis) % ndim


def check_closed(closed: Closed) -> Closed:
    if closed not in ("both", "left"):
        raise ValueError(f"closed must be 'both' or 'left', got {closed!r}")
    return closed
