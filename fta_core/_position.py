"""Where inputs lie among edges that are arrays, so that edges can be fitted, saved and learned."""

import numpy as np

from ._arrays import cast, check_axis, check_shape, differ, working
from ._backends.generic import Backend
from ._backends.registry import backend_of, floating_beside, same_backend
from ._types import Array, Impl


def tile_position(
    z: Array, edges: Array, axis: int = -1, gaps: Array | None = None, impl: Impl = "auto"
) -> Array:
    """Each input's position in tiles, from 0 to k: linear between edges, and constant beyond them.

    Pass the result to `fta` with `Tiling.of_positions`. It is differentiable in z and the edges.

    Args:
        z: ``(…, d)``, as in `fta`.
        edges: ``(d, k + 1)``, or ``(k + 1,)`` for all features, in z's library or in NumPy. They
            must be finite and must not fall. If they break that rule, an eager call on a CPU
            raises, and any other call gives NaN for the feature.
        axis: The axis that holds the d features.
        gaps: ``(d,)``. Where it is above 0, NaN means a missing value. Its position is then −inf,
            which activates no tile. In other features NaN stays NaN.
        impl: ``"auto"``, ``"reference"`` or ``"kernel"``, as in `fta`.

    Returns:
        An array of z's shape. Half types become float32, as they are too coarse for a position.

    Example:
        >>> from fta_core import tile_position
        >>> tile_position([[-5], [0.5], [5.5], [float("inf")]], [[0, 1, 1, 10]]).ravel()
        array([0. , 0.5, 2.5, 3. ])
    """
    backend = backend_of(z)
    with backend.scope(z):
        xp, z = backend.xp, floating_beside(backend, z, edges)
        inputs = z if z.ndim else xp.reshape(z, (1,))
        inputs = cast(xp, inputs, getattr(xp, working(z)))
        axis, last = check_axis(axis, inputs.ndim), inputs.ndim - 1
        if axis != last:
            inputs = backend.move_input_axes(inputs, axis, -1)

        edges = _like_inputs(backend, inputs, edges, "edges")
        if edges.ndim not in (1, 2) or edges.shape[-1] < 2:
            raise ValueError(f"edges must have shape (d, k + 1), got {tuple(edges.shape)}")
        if edges.ndim == 1:
            edges = xp.broadcast_to(edges, (inputs.shape[-1], edges.shape[0]))
        if differ(edges.shape[0], inputs.shape[-1]):
            raise ValueError(
                f"there are edges for {edges.shape[0]} features, "
                f"but the input has {inputs.shape[-1]}"
            )
        if gaps is not None:
            gaps = _like_inputs(backend, inputs, gaps, "gaps")
            check_shape("gaps", gaps, (edges.shape[0],))

        out = backend.position(inputs, edges, gaps, impl)
        if axis != last:
            return backend.moveaxis(out, -1, axis, z)
        return out if z.ndim else xp.reshape(out, ())


def _like_inputs(backend: Backend, inputs: Array, array: Array, name: str) -> Array:
    """A further argument in the inputs' library and type."""
    if isinstance(array, (np.ndarray, list, tuple)):
        array = backend.from_numpy(np.asarray(array, working(inputs)), inputs)
    return cast(backend.xp, same_backend(backend, inputs, array, name), inputs.dtype)
