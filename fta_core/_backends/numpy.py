"""NumPy arrays: the CPU kernels, or the reference where Numba is missing."""

from typing import Any

import numpy as np

from .. import _kernels
from .._arrays import working
from .._kernels.host import NUMPY_HOST
from .._reference import Array
from .._table import Table, build
from .generic import Backend, Impl, refuse_kernel


def kernels(key: str, z: Array, impl: Impl) -> Any:
    """The CPU kernels, if ``impl`` allows them and Numba is there."""
    found = None if impl == "reference" else _kernels.on_cpu(key, working(z))
    if found is None:
        refuse_kernel(impl, "Numba cannot be imported: install fta-core[fast]")
    return found


def _sparse(z: Array, weight: Array, key: str, impl: Impl) -> Any:
    dtype, sizes = working(z), (z.size, weight.shape[-1])
    return dtype == working(weight) and _kernels.sparse_product(key, dtype, *sizes, impl)


class NumPyBackend(Backend):
    def asarray(self, z: Any) -> Array:
        if type(z) is not np.ndarray and isinstance(z, np.ma.MaskedArray):
            raise TypeError("masked arrays would lose their mask: pass z.filled(np.nan)")
        return np.asarray(z)

    def default_float(self, z: Array) -> Any:
        return np.float64

    def table(self, key: str, z: Array) -> Table:
        return build(key, working(z))

    def forward(self, z: Array, key: str, impl: Impl) -> Array:
        if cpu := kernels(key, z, impl):
            return cpu.forward(NUMPY_HOST, z).astype(z.dtype, copy=False)
        return super().forward(z, key, impl)

    def backward(self, z: Array, grad: Array, key: str, impl: Impl) -> Array:
        if cpu := kernels(key, z, impl):
            return cpu.backward(NUMPY_HOST, z, grad).astype(z.dtype, copy=False)
        return super().backward(z, grad, key, impl)

    def matmul(self, z: Array, weight: Array, key: str, impl: Impl) -> Array:
        if sparse := _sparse(z, weight, key, impl):
            return sparse.forward(NUMPY_HOST, z, weight).astype(weight.dtype, copy=False)
        return super().matmul(z, weight, key, impl)

    def matmul_backward(
        self, z: Array, weight: Array, grad: Array, key: str, impl: Impl, want_dw: bool = True
    ) -> tuple[Array, Array]:
        if sparse := _sparse(z, weight, key, impl):
            return sparse.backward(NUMPY_HOST, z, weight, grad, want_dw)[:2]
        return super().matmul_backward(z, weight, grad, key, impl, want_dw)


NUMPY = NumPyBackend(np)
