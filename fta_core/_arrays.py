"""Types and shapes, for any namespace."""

import operator

from ._types import Array, DType, Namespace, Shape

# The type in which each input type computes.
WORKING = {"float16": "float32", "bfloat16": "float32", "float32": "float32", "float64": "float64"}


def dtype_name(x: Array) -> str:
    """The name of the type of any library's array.

    Args:
        x: The array.

    Example:
        >>> import numpy as np
        >>> from fta_core.data import dtype_name
        >>> dtype_name(np.ones(3, "float16"))
        'float16'
    """
    dtype = x.dtype
    if hasattr(dtype, "type"):  # NumPy's name property takes microseconds
        return str(dtype.type.__name__)
    return getattr(dtype, "name", None) or str(dtype).rpartition(".")[2]


def working(x: Array) -> str:
    return WORKING[dtype_name(x)]


def cast(xp: Namespace, x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else xp.astype(x, dtype)


def shape(xp: Namespace, x: Array) -> Shape:
    """The shape, with sizes that a TensorFlow graph learns only at run time as tensors."""
    return tuple(xp.runtime_shape(x) if hasattr(xp, "runtime_shape") else x.shape)


def differ(a: int | None, b: int | None) -> bool:
    """Whether two sizes are known to differ: a TensorFlow graph may not know them yet."""
    return a is not None and b is not None and bool(a != b)


def check_shape(name: str, x: Array, expected: tuple[int | None, ...]) -> None:
    if x.shape != expected and (x.ndim != len(expected) or any(map(differ, x.shape, expected))):
        raise shape_error(name, x.shape, expected)


def shape_error(name: str, shape: Shape, expected: tuple[int | None, ...]) -> ValueError:
    got = tuple(shape)
    return ValueError(f"to fit the other arrays, {name} must have shape {expected}, got {got}")


def check_axis(axis: int, ndim: int) -> int:
    """The axis, counted from 0."""
    if not (isinstance(axis, int) or hasattr(axis, "__index__")):
        raise TypeError(f"axis must be an integer, got {axis!r}")
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of range for an input with {ndim} dimensions")
    return operator.index(axis) % ndim


def split(xp: Namespace, x: Array, size: int) -> Array:
    """``(…, n·size)`` → ``(…, n, size)``."""
    *batch, last = shape(xp, x)
    return xp.reshape(x, (*batch, last // size, size))


def merge(xp: Namespace, x: Array) -> Array:
    """``(…, a, b)`` → ``(…, a·b)``."""
    *batch, a, b = shape(xp, x)
    return xp.reshape(x, (*batch, a * b))


def as_matrix(xp: Namespace, x: Array) -> Array:
    if x.ndim == 2:
        return x
    *batch, last = shape(xp, x)
    rows = 1
    for size in batch:
        rows = rows * size
    return xp.reshape(x, (rows, last))


def add_bias(xp: Namespace, out: Array, bias: Array | None) -> Array:
    return out if bias is None else out + cast(xp, bias, out.dtype)


def repeat(xp: Namespace, z: Array, copies: int) -> Array:
    """Give each of several tilings its own copy of each feature."""
    if copies == 1:
        return z
    z = cast(xp, z, getattr(xp, working(z)))  # so that the copies' gradients add up unrounded
    return merge(xp, xp.stack([z] * copies, axis=z.ndim))


def sum_copies(xp: Namespace, grad: Array, copies: int) -> Array:
    """The gradient of `repeat`."""
    return grad if copies == 1 else xp.sum(split(xp, grad, copies), axis=-1)
