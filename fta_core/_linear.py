"""The activation fused with a linear layer."""

from ._activation import features_last
from ._arrays import cast, check_shape, differ, shape, sum_copies
from ._backends.generic import Backend
from ._backends.registry import backend_of, floating_beside, same_backend
from ._kernels.interface import Rows, Wanted
from ._spec import Spec, Tilings, as_spec
from ._types import Array, Impl, Namespace, Shape


def fta_linear(
    z: Array,
    weight: Array,
    bias: Array | None,
    tiling: Tilings,
    impl: Impl = "auto",
    sparse: bool = False,
) -> Array:
    """``fta(z, tiling) @ weight + bias``, without keeping the activation for the backward pass.

    On a CPU it reads only the weights of the active tiles, so more tiles cost little time.

    Args:
        z: ``(…, d)``.
        weight: ``(d·k, out)``, in z's library. Any further leading axes broadcast against z's.
        bias: ``(out,)``, or None.
        tiling: A `Tiling`; a list of them, each applied to every feature; or a `Spec`.
        impl: ``"auto"``, ``"reference"`` or ``"kernel"``, as in `fta`.
        sparse: In torch, whether the weight's gradient is a sparse tensor of the active rows.

    Returns:
        ``(…, out)``.

    Example:
        >>> from fta_core import Tiling, fta_linear
        >>> fta_linear([0.3], [[1], [10], [100], [1000]], [0.05], Tiling(0, 1, tiles=4))
        array([91.])
    """
    spec, backend = as_spec(tiling), backend_of(z)
    with backend.scope(z):
        z = floating_beside(backend, z, weight)
        weight = same_backend(backend, z, weight, "weight")
        inputs, weights = _arrange(backend, z, weight, spec, sparse)
        if bias is not None:
            bias = same_backend(backend, z, bias, "bias")
            check_shape("bias", bias, (weight.shape[-1],))
        linear = backend.linear_with_sparse_gradient if sparse else backend.linear
        out = linear(inputs, weights, bias, backend.table(spec, z), impl)
        return out if z.ndim > 1 else out[..., 0, :]


def fta_matmul(z: Array, weight: Array, tiling: Tilings, impl: Impl = "auto") -> Array:
    """``fta(z, tiling) @ weight``, which is `fta_linear` with no bias.

    Args:
        z: ``(…, d)``.
        weight: ``(d·k, out)``, in z's library. Any further leading axes broadcast against z's.
        tiling: A `Tiling`; a list of them, each applied to every feature; or a `Spec`.
        impl: ``"auto"``, ``"reference"`` or ``"kernel"``, as in `fta`.

    Returns:
        ``(…, out)``.

    Example:
        >>> import numpy as np
        >>> from fta_core import Tiling, fta_matmul
        >>> five_critics = np.ones((5, 8 * 20, 1))
        >>> fta_matmul(np.zeros((32, 8)), five_critics, Tiling(-3, 3, tiles=20)).shape
        (5, 32, 1)
    """
    return fta_linear(z, weight, None, tiling, impl)


def fta_matmul_vjp(
    z: Array,
    weight: Array,
    grad_output: Array,
    tiling: Tilings,
    impl: Impl = "auto",
    sparse: bool = False,
) -> tuple[Array, Array]:
    """The gradients of z and of the weight, given that of `fta_matmul`'s output.

    It is for libraries without autodiff.

    Args:
        z: ``(…, d)``, the input that `fta_matmul` was given.
        weight: ``(d·k, out)``, the weight that it was given.
        grad_output: ``(…, out)``, the gradient of the loss with respect to its output.
        tiling: The one that it was given.
        impl: ``"auto"``, ``"reference"`` or ``"kernel"``, as in `fta`.
        sparse: Whether to give the weight's gradient as a pair ``(indices, values)`` of the active
            tiles' rows, for a step such as ``weight[indices] -= rate * values``.

    Returns:
        A pair: an array of z's shape, and one of the weight's.

    Example:
        >>> from fta_core import Tiling, fta_matmul_vjp
        >>> weight, tiling = [[1], [10], [100], [1000]], Tiling(0, 1, tiles=4)
        >>> of_z, of_weight = fta_matmul_vjp([0.3], weight, [1], tiling)
        >>> of_z, of_weight.ravel()
        (array([99.]), array([0.95, 1.  , 0.8 , 0.  ]))
    """
    spec, backend = as_spec(tiling), backend_of(z)
    with backend.scope(z):
        xp, z = backend.xp, floating_beside(backend, z, weight)
        weight = same_backend(backend, z, weight, "weight")
        inputs, weights = _arrange(backend, z, weight, spec, sparse)
        grad = same_backend(backend, z, grad_output, "grad_output")
        leading = inputs.shape[:-1] if z.ndim > 1 else inputs.shape[:-2]
        check_shape("grad_output", grad, (*leading, weight.shape[-1]))
        grad = cast(xp, grad if z.ndim > 1 else grad[..., None, :], backend.product_type(z, weight))
        table, wanted = backend.table(spec, z), Wanted(sparse=sparse)
        dz, dw = backend.linear_backward(inputs, weights, grad, table, impl, wanted)
        dz = _unbroadcast(xp, sum_copies(xp, dz, spec.copies), z)
        if isinstance(dw, Rows):
            return dz, Rows(dw.indices, cast(xp, dw.values, weight.dtype))
        return dz, _unbroadcast(xp, dw, weight)


def _arrange(
    backend: Backend, z: Array, weight: Array, spec: Spec, sparse: bool
) -> tuple[Array, Array]:
    """z and the weight as backends take them.

    z has two axes or more. The weight is a matrix or has z's leading dimensions. Unless its
    gradient is to be sparse, it has the output's type.
    """
    xp, inputs, sizes = backend.xp, features_last(backend, z, spec, -1), weight.shape
    d = inputs.shape[-1]
    rows = d and d * spec.tiles
    if len(sizes) < 2 or differ(sizes[-2], rows):
        raise ValueError(
            f"z of shape {tuple(z.shape)} needs a weight of shape (…, {rows}, out), "
            f"got {tuple(sizes)}"
        )
    if sparse and len(sizes) > 2:
        raise ValueError(f"a sparse gradient needs a weight that is a matrix, got {tuple(sizes)}")
    if weight.dtype != z.dtype and not sparse:  # torch's cast cannot pass a sparse gradient back
        weight = cast(xp, weight, backend.product_type(z, weight))
    if z.ndim < 2:
        inputs = inputs[None, :]
    if len(sizes) > 2 and tuple(sizes[:-2]) != tuple(inputs.shape[:-2]):
        leading = _broadcast(z, weight)
        inputs = xp.broadcast_to(inputs, (*leading, *shape(xp, inputs)[-2:]))
        weight = xp.broadcast_to(weight, (*leading, *shape(xp, weight)[-2:]))
    return inputs, weight


def _broadcast(z: Array, weight: Array) -> Shape:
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
