"""The reference on whole arrays: the backend of any Array API library, and the base of the rest."""

from typing import Any, Literal

import array_api_compat
import numpy as np

from .. import _reference
from .._arrays import as_matrix, cast, shape, working
from .._reference import Array, Namespace
from .._table import Table, build

Impl = Literal["auto", "reference", "kernel"]

NO_SPARSE_KERNEL = (
    "the sparse product needs Numba, NumPy or torch arrays on the CPU, one working type, "
    "and at most 1,024 active tiles per input"
)


def forward(xp: Namespace, z: Array, table: Table) -> Array:
    """``(…, d)`` → ``(…, d·k)``, computed in the table's type and rounded once to z's."""
    out = _reference.values(xp, by_row(xp, z, table, 1), table.tiles())
    return like_input(xp, out, z, table.k)


def backward(xp: Namespace, z: Array, grad: Array, table: Table) -> Array:
    """The gradient of ``z``, from that of the output."""
    factor = by_row(xp, grad, table, table.k)
    terms = _reference.times_slopes(xp, by_row(xp, z, table, 1), table.tiles(), factor)
    return like_input(xp, xp.sum(terms, axis=-1), z, 1)


def tangent(xp: Namespace, z: Array, direction: Array, table: Table) -> Array:
    """The change of the output as ``z`` moves along ``direction``."""
    factor = by_row(xp, direction, table, 1)
    terms = _reference.times_slopes(xp, by_row(xp, z, table, 1), table.tiles(), factor)
    return like_input(xp, terms, z, table.k)


def by_row(xp: Namespace, x: Array, table: Table, last: int) -> Array:
    """``(n, rows, last)`` in the table's type. Three axes at most, as TFLite broadcasts few."""
    return xp.reshape(cast(xp, x, table.rows.dtype), (-1, table.rows.shape[0], last))


def like_input(xp: Namespace, x: Array, z: Array, per_input: int) -> Array:
    """Back to z's type and leading shape."""
    *batch, d = shape(xp, z)
    return xp.reshape(cast(xp, x, z.dtype), (*batch, d * per_input))


def refuse_kernel(impl: Impl, reason: str) -> None:
    """Stop ``impl="kernel"`` from falling back to the reference."""
    if impl == "kernel":
        raise RuntimeError(f"impl='kernel' was asked for, but {reason}")


def same_device(z: Array, other: Array, name: str) -> None:
    if other.device != z.device:
        raise ValueError(f"z is on {z.device}, but {name} is on {other.device}")


class Backend:
    """Runs the reference, and leaves gradients to the library's own autodiff."""

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp

    @staticmethod
    def of(z: Any) -> "Backend | None":
        if array_api_compat.is_array_api_obj(z):
            return Backend(array_api_compat.array_namespace(z))
        return None

    def scope(self, z: Any) -> Any:
        """The context to compute in. NumPy would warn of the branches that `where` discards."""
        return np.errstate(over="ignore", invalid="ignore")

    def check_devices(self, z: Array, other: Array, name: str) -> None:
        """Only needed where kernels read raw addresses: libraries check for themselves."""

    def asarray(self, z: Any) -> Array:
        return z

    def ready(self, z: Any) -> bool:
        """A quick test that z is in floating point and has an axis. False is always safe."""
        return False

    def arange(self, count: int, like: Array) -> Array:
        return self.xp.arange(count, device=self.device(like))

    def device(self, z: Array) -> Any:
        return array_api_compat.device(z)

    def product_type(self, z: Array, weight: Array) -> Any:
        return z.dtype if z.dtype == weight.dtype else self.xp.result_type(z.dtype, weight.dtype)

    def to_numpy(self, z: Array) -> np.ndarray:
        return np.asarray(z)

    def default_float(self, z: Array) -> Any:
        return self.xp.__array_namespace_info__().default_dtypes()["real floating"]

    def moveaxis(self, out: Array, source: Any, target: Any, like: Array) -> Array:
        """Move the axes of an output into place; ``like`` is the caller's input."""
        return self.xp.moveaxis(out, source, target)

    def table(self, key: str, z: Array) -> Table:
        """The table in z's library, on its device and in its working type."""
        table = build(key, working(z))
        return table.on(self.xp.asarray(table.rows, device=self.device(z)))

    def forward(self, z: Array, key: str, impl: Impl) -> Array:
        refuse_kernel(impl, f"there is none for {type(z).__name__}")
        return forward(self.xp, z, self.table(key, z))

    def backward(self, z: Array, grad: Array, key: str, impl: Impl) -> Array:
        refuse_kernel(impl, f"there is none for {type(z).__name__}")
        return backward(self.xp, z, grad, self.table(key, z))

    def matmul(self, z: Array, weight: Array, key: str, impl: Impl) -> Array:
        """The dense product, in the weight's type."""
        refuse_kernel(impl, NO_SPARSE_KERNEL)
        tiles = cast(self.xp, self.forward(z, key, impl), weight.dtype)
        return cast(self.xp, tiles @ weight, weight.dtype)

    def matmul_backward(
        self, z: Array, weight: Array, grad: Array, key: str, impl: Impl, want_dw: bool = True
    ) -> tuple[Array, Array]:
        """The dense product's gradients. The activation is made again once its own is freed."""
        refuse_kernel(impl, NO_SPARSE_KERNEL)
        xp = self.xp
        dz = self.backward(z, grad @ xp.matrix_transpose(weight), key, impl)
        if not want_dw:
            return dz, None
        if weight.ndim == 2:
            z, grad = as_matrix(xp, z), as_matrix(xp, grad)
        tiles = cast(xp, self.forward(z, key, impl), weight.dtype)
        return dz, cast(xp, xp.matrix_transpose(tiles) @ grad, weight.dtype)
