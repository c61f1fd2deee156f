"""The activations: check the arguments, put the features last, and call the array's backend."""

from . import _reference
from ._arrays import cast, check_axis, check_shape, merge, repeat, split, sum_copies
from ._backends.generic import Backend
from ._backends.registry import backend_of, same_backend
from ._plain import by_row, like_input
from ._spec import Spec, Tilings, as_spec
from ._table import all_tiles
from ._types import Array, Closed, Impl


def fta(
    z: Array, tiling: Tilings, axis: int = -1, flatten: bool = True, impl: Impl = "auto"
) -> Array:
    """The fuzzy tiling activation: 1 in z's tile, a ramp within η of a tile, and 0 beyond.

    Args:
        z: ``(…, d)``. A NumPy, CuPy, torch, JAX, TensorFlow or other Array API array; or a list, a
            number or a DataFrame, which becomes a NumPy array.
        tiling: A `Tiling`; a list of them, each applied to every feature; or a `Spec`.
        axis: The axis that holds the d features.
        flatten: Whether the features and their tiles share one axis. If not, the tiles get a new
            axis right after ``axis``.
        impl: ``"auto"`` runs a compiled kernel where one is faster. ``"reference"`` runs the
            formula in the library's own operations. ``"kernel"`` runs a kernel, or raises a
            RuntimeError that says why there is none. The outputs are the same bits.

    Returns:
        ``(…, d·k)`` for k tiles, or ``(…, d, k)`` if not flattened. It has z's library, device and
        type. With m tilings, m·k takes the place of k.

    Example:
        >>> from fta_core import Tiling, fta
        >>> fta([0.3], Tiling(0, 1, tiles=4))
        array([0.95, 1.  , 0.8 , 0.  ])
    """
    spec, backend = as_spec(tiling), backend_of(z)
    with backend.scope(z):
        z = backend.floating(z)
        inputs = features_last(backend, z, spec, axis)
        table = backend.table(spec, z)
        if inputs is not z and z.ndim > 1 and flatten and spec.copies == 1:
            out = backend.forward_on_axis(z, check_axis(axis, z.ndim), table, impl)
            if out is not None:
                return out
        out = backend.forward(inputs, table, impl)
        if inputs is z and flatten:
            return out
        return _restore(backend, out, z, spec.copies * spec.tiles, axis, flatten)


def ta(
    z: Array,
    tiling: Tilings,
    closed: Closed | None = None,
    axis: int = -1,
    flatten: bool = True,
    impl: Impl = "auto",
) -> Array:
    """The tiling activation: 1 in z's tile and 0 elsewhere. It ignores η, and its gradient is 0.

    Args:
        z: ``(…, d)``, as in `fta`.
        tiling: A `Tiling`; a list of them, each applied to every feature; or a `Spec`.
        closed: Which tiles an input on an edge activates. ``"both"`` is the paper's choice, and the
            default unless a `Spec` says otherwise. With ``"left"``, each tile holds only its left
            edge, which makes a one-hot code.
        axis: The axis that holds the d features.
        flatten: Whether the features and their tiles share one axis.
        impl: ``"auto"``, ``"reference"`` or ``"kernel"``, as in `fta`.

    Returns:
        ``(…, d·k)``, or ``(…, d, k)`` if not flattened.

    Example:
        >>> from fta_core import Tiling, ta
        >>> ta([0.25], Tiling(0, 1, tiles=4))
        array([1., 1., 0., 0.])
        >>> ta([0.25], Tiling(0, 1, tiles=4), closed="left")
        array([0., 1., 0., 0.])
    """
    spec = as_spec(tiling)
    return fta(z, Spec(spec.tilings, closed or spec.closed or "both"), axis, flatten, impl)


def fta_vjp(
    z: Array,
    grad_output: Array,
    tiling: Tilings,
    axis: int = -1,
    flatten: bool = True,
    impl: Impl = "auto",
) -> Array:
    """The gradient of z, given that of `fta`'s output. It is for libraries without autodiff.

    Args:
        z: ``(…, d)``, the input that `fta` was given.
        grad_output: The gradient of the loss with respect to `fta`'s output, in that output's
            shape.
        tiling: The one that `fta` was given.
        axis: The axis that holds the d features.
        flatten: Whether the features and their tiles share one axis in ``grad_output``.
        impl: ``"auto"``, ``"reference"`` or ``"kernel"``, as in `fta`.

    Returns:
        An array of z's shape.

    Example:
        >>> from fta_core import Tiling, fta_vjp
        >>> fta_vjp([0.3], [1, 10, 100, 1000], Tiling(0, 1, tiles=4))
        array([99.])
    """
    spec, backend = as_spec(tiling), backend_of(z)
    with backend.scope(z):
        xp, z = backend.xp, backend.floating(z)
        inputs = features_last(backend, z, spec, axis)
        grad = same_backend(backend, z, grad_output, "grad_output")
        grad = _tiles_last(backend, grad, z, spec.copies * spec.tiles, axis, flatten)
        out = backend.backward(inputs, grad, backend.table(spec, z), impl)
        out = _restore(backend, sum_copies(xp, out, spec.copies), z, 1, axis, flatten=True)
        return out if z.ndim else xp.reshape(out, ())


def overflow(z: Array, tiling: Tilings, axis: int = -1, flatten: bool = True) -> Array:
    """For each feature, its distance below the tiling's range and its distance above it.

    Unlike the tiles, it has a gradient at any distance. So it can serve as two linear tiles, or as
    a penalty that pulls inputs back into the range.

    Args:
        z: ``(…, d)``, as in `fta`.
        tiling: A `Tiling` or a `Spec`; or a list of tilings, each of which gives its own pair.
        axis: The axis that holds the d features.
        flatten: Whether the features and their pairs share one axis.

    Returns:
        ``(…, 2d)``, or ``(…, d, 2)`` if not flattened. Both are 0 for an input in the range.

    Example:
        >>> from fta_core import Tiling, overflow
        >>> overflow([-3, 0.5, 1.25], Tiling(0, 1))
        array([3.  , 0.  , 0.  , 0.  , 0.  , 0.25])
    """
    spec, backend = as_spec(tiling), backend_of(z)
    with backend.scope(z):
        xp, z = backend.xp, backend.floating(z)
        inputs, table = features_last(backend, z, spec, axis), backend.table(spec, z)
        tiles = all_tiles(table)
        out = _reference.overflow(xp, by_row(xp, inputs, table, 1), tiles.left[:, :1], tiles.high)
        return _restore(backend, like_input(xp, out, inputs, 2), z, 2 * spec.copies, axis, flatten)


def features_last(backend: Backend, z: Array, spec: Spec, axis: int) -> Array:
    """z as backends take it: the features on its last axis, each repeated once per tiling."""
    if not z.ndim:
        z = backend.xp.reshape(z, (1,))
    if (type(axis) is not int or axis != -1) and check_axis(axis, z.ndim) != z.ndim - 1:
        z = backend.move_input_axes(z, axis, -1)
    if spec.features:
        spec.out_features(z.shape[-1])  # raises if they differ
    return z if spec.copies == 1 else repeat(backend.xp, z, spec.copies)


def _restore(backend: Backend, out: Array, z: Array, size: int, axis: int, flatten: bool) -> Array:
    """Give ``out``, which has ``size`` values per feature on its last axis, z's type and layout."""
    out, axis = cast(backend.xp, out, z.dtype), int(axis) % out.ndim
    if z.ndim and not flatten:
        return backend.moveaxis(split(backend.xp, out, size), (-2, -1), (axis, axis + 1), z)
    return out if axis == out.ndim - 1 else backend.moveaxis(out, -1, axis, z)


def _tiles_last(
    backend: Backend, grad: Array, z: Array, size: int, axis: int, flatten: bool
) -> Array:
    """Check that ``grad`` has the shape that `_restore` gives, and undo that."""
    xp = backend.xp
    if not z.ndim:
        check_shape("grad_output", grad, (size,))
        return grad
    axis = int(axis) % z.ndim
    d = z.shape[axis]
    middle = (d and d * size,) if flatten else (d, size)
    check_shape("grad_output", grad, (*z.shape[:axis], *middle, *z.shape[axis + 1 :]))
    if not flatten:
        return merge(xp, backend.move_input_axes(grad, (axis, axis + 1), (-2, -1)))
    return grad if axis == grad.ndim - 1 else backend.move_input_axes(grad, axis, -1)
