"""Use the activation's sparsity: as indices and values, or fused with a matrix product."""

from typing import Any

import numpy as np

from . import _reference
from ._api import check_shape, companion, prepare
from ._arrays import cast, merge, repeat, shape, split
from ._backends import find
from ._backends.generic import Backend, Impl
from ._reference import Array, Namespace, Tiles
from ._table import EDGES, ORIGIN, SCALE, Spec, Tilings, specify, window_start


def fta_sparse(z: Any, tiling: Tilings) -> tuple[Array, Array]:
    """``fta(z, tiling)`` as column indices and values, each ``(…, d·tiling.max_active)``.

    Indices rise strictly along the last axis, and every column left out is 0. Some values are 0
    too. A NaN input makes its own values NaN, where `fta` has NaN in all k tiles.

    >>> from fta_core import Tiling
    >>> fta_sparse([0.35], Tiling(0, 1, tiles=10))
    (array([2, 3, 4, 5]), array([0.95, 1.  , 0.95, 0.  ]))
    """
    spec = specify(tiling)
    with find(z).scope(z), np.errstate(over="ignore", invalid="ignore"):
        backend, z, inputs, _ = prepare(z, spec, -1, "auto")
        xp, table = backend.xp, backend.table(spec.key, z)
        rows, every = table.rows, table.tiles()
        count, k = rows.shape[0], spec.k
        inputs = repeat(xp, inputs, spec.copies)
        x = split(xp, cast(xp, inputs, rows.dtype), count, 1)

        origin, scale = rows[:, ORIGIN : ORIGIN + 1], rows[:, SCALE : SCALE + 1]
        last = xp.ones_like(origin) * (k - table.width)
        j = backend.arange(table.width, z)
        j = j + xp.astype(window_start(xp, x, origin, scale, last), j.dtype)
        at = xp.reshape(backend.arange(count, z), (count, 1)) * rows.shape[1] + EDGES + j
        some = Tiles(_take(xp, rows, at), _take(xp, rows, at + 1), *every[2:])
        values = cast(xp, merge(xp, _reference.values(xp, x, some), 3), z.dtype)
        columns = xp.reshape(backend.arange(inputs.shape[-1], z) * k, (x.shape[-3], count, 1))
        return merge(xp, columns + j, 3), values


def fta_matmul(z: Any, weight: Any, tiling: Tilings, impl: Impl = "auto") -> Array:
    """``fta(z, tiling) @ weight``, without keeping the activation, and mostly without making it.

    Args:
        z: ``(…, d)``.
        weight: ``(…, d·k, out)``. Leading dimensions broadcast against z's as in ``matmul``.
        tiling: A `Tiling`, or a list of them.
        impl: ``"kernel"`` insists on the sparse kernels; ``"reference"`` is the unfused formula.

    >>> from fta_core import Tiling
    >>> fta_matmul([0.3], [[1], [10], [100], [1000]], Tiling(0, 1, tiles=4))
    array([90.95])
    """
    spec, backend = specify(tiling), find(z)
    if (
        impl == "auto"
        and spec.copies == 1
        and backend.ready(z)
        and backend.alike(z, weight)
        and weight.ndim == 2
    ):
        _check(z, weight, spec)  # the common call, which has nothing to rearrange
        return backend.matmul(z, weight, spec.key, impl)
    with backend.scope(z):
        z, weight, inputs, weights, expected = _arrange(backend, z, weight, spec, impl)
        out = backend.matmul(inputs, weights, spec.key, impl)
        return out if out.ndim == len(expected) else out[..., 0, :]


def fta_matmul_vjp(
    z: Any, weight: Any, grad_output: Any, tiling: Tilings, impl: Impl = "auto"
) -> tuple[Array, Array]:
    """The gradients of z and of the weight, given that of `fta_matmul`, without autodiff."""
    spec, backend = specify(tiling), find(z)
    with backend.scope(z):
        xp = backend.xp
        z, weight, inputs, weights, expected = _arrange(backend, z, weight, spec, impl)
        grad = companion(backend, z, grad_output, "grad_output")
        check_shape("grad_output", grad, expected)
        grad = xp.reshape(cast(xp, grad, weights.dtype), (*inputs.shape[:-1], expected[-1]))
        dz, dw = backend.matmul_backward(inputs, weights, grad, spec.key, impl)
        if spec.copies > 1:
            dz = xp.sum(split(xp, dz, spec.copies), axis=-1)
        return _unbroadcast(xp, dz, z), _unbroadcast(xp, dw, weight)


def _check(z: Array, weight: Array, spec: Spec) -> None:
    rows = spec.outputs(z.shape[-1] if z.ndim else 1)
    if weight.ndim < 2 or weight.shape[-2] != rows:
        raise ValueError(
            f"z of shape {tuple(z.shape)} needs a weight of shape (…, {rows}, out), "
            f"got {tuple(weight.shape)}"
        )


def _arrange(backend: Backend, z: Any, weight: Any, spec: Spec, impl: Impl) -> tuple[Any, ...]:
    """z and the weight as arrays, the same as backends take them, and the output's shape.

    Backends take a weight of the output's type that is a matrix or has z's leading dimensions.
    """
    xp = backend.xp
    _, z, inputs, _ = prepare(z, spec, -1, impl)
    weight = companion(backend, z, weight, "weight")
    _check(z, weight, spec)
    weights = cast(xp, weight, backend.product_type(z, weight))
    expected = (*inputs.shape[:-1], weight.shape[-1])
    inputs = repeat(xp, inputs, spec.copies)
    if weight.ndim > 2:
        leading = _broadcast(z, weight)
        expected = (*leading, *expected[-2:])
        inputs = inputs[None, :] if inputs.ndim == 1 else inputs
        inputs = xp.broadcast_to(inputs, (*leading, *inputs.shape[-2:]))
        weights = xp.broadcast_to(weights, (*leading, *weights.shape[-2:]))
    return z, weight, inputs, weights, expected


def _broadcast(z: Array, weight: Array) -> tuple[int, ...]:
    a, b = tuple(z.shape[:-2]), tuple(weight.shape[:-2])
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    if any(m != n and m != 1 and n != 1 for m, n in zip(a, b, strict=True)):
        raise ValueError(
            f"the leading dimensions of z {tuple(z.shape)} and of the weight "
            f"{tuple(weight.shape)} do not broadcast"
        )
    return tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))


def _unbroadcast(xp: Namespace, grad: Array, like: Array) -> Array:
    sizes = (1,) * (grad.ndim - like.ndim) + tuple(like.shape)
    if axes := tuple(i for i, size in enumerate(sizes) if size != grad.shape[i]):
        grad = xp.sum(grad, axis=axes)
    return cast(xp, xp.reshape(grad, like.shape), like.dtype)


def _take(xp: Namespace, table: Array, at: Array) -> Array:
    return xp.reshape(xp.take(xp.reshape(table, (-1,)), xp.reshape(at, (-1,))), shape(xp, at))
