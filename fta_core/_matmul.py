"""The activation fused with a matrix product."""

from typing import Any

from ._api import check_shape, companion, prepare
from ._arrays import cast, differ, repeat, shape, split
from ._backends import find
from ._backends.generic import Backend, Impl
from ._reference import Array, Namespace
from ._table import Spec, Tilings, specify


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
    if impl == "auto" and _arranged(backend, z, weight, spec):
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
        grad = xp.reshape(cast(xp, grad, weights.dtype), (*shape(xp, inputs)[:-1], expected[-1]))
        dz, dw = backend.matmul_backward(inputs, weights, grad, spec.key, impl)
        if spec.copies > 1:
            dz = xp.sum(split(xp, dz, spec.copies), axis=-1)
        return _unbroadcast(xp, dz, z), _unbroadcast(xp, dw, weight)


def _check(z: Array, weight: Array, spec: Spec) -> None:
    d = z.shape[-1] if z.ndim else 1
    rows = None if d is None else spec.outputs(d)
    if weight.ndim < 2 or differ(weight.shape[-2], rows):
        raise ValueError(
            f"z of shape {tuple(z.shape)} needs a weight of shape (…, {rows}, out), "
            f"got {tuple(weight.shape)}"
        )


def _arranged(backend: Backend, z: Any, weight: Any, spec: Spec) -> bool:
    """A quick test for the common call, which `_arrange` would leave as it is."""
    if not (spec.copies == 1 and backend.ready(z) and find(weight) is backend and z.ndim > 1):
        return False
    rows, leading = spec.outputs(z.shape[-1]), weight.shape[:-1]
    fits = leading == (rows,) or leading == (*z.shape[:-2], rows)
    return fits and z.dtype == weight.dtype and z.device == weight.device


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
    inputs = inputs[None, :] if inputs.ndim == 1 else inputs
    if weight.ndim > 2:
        leading = _broadcast(z, weight)
        expected = (*leading, *expected[-2:])
        inputs = xp.broadcast_to(inputs, (*leading, *shape(xp, inputs)[-2:]))
        weights = xp.broadcast_to(weights, (*leading, *shape(xp, weights)[-2:]))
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
    if axes := tuple(i for i, size in enumerate(sizes) if size == 1 != grad.shape[i]):
        grad = xp.sum(grad, axis=axes)
    return cast(xp, xp.reshape(grad, shape(xp, like)), like.dtype)
