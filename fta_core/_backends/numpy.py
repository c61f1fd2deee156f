"""NumPy arrays: the CPU kernels, or the reference where Numba is missing."""

from types import ModuleType
from typing import Any

import numpy as np

from .. import _kernels
from .._arrays import working
from .._reference import Array
from .._table import Spec, Table, build
from .generic import Backend, Impl, refuse_kernel


def kernels(impl: Impl) -> ModuleType | None:
    """The CPU kernels, if ``impl`` allows them and Numba is there."""
    module = None if impl == "reference" else _kernels.load("cpu")
    if module is None:
        refuse_kernel(impl, "Numba cannot be imported: install fta-core[fast]")
    return module


class NumPyBackend(Backend):
    def asarray(self, z: Any) -> Array:
        if type(z) is not np.ndarray and isinstance(z, np.ma.MaskedArray):
            raise TypeError("masked arrays would lose their mask: pass z.filled(np.nan)")
        return np.asarray(z)

    def default_float(self, z: Array) -> Any:
        return np.float64

    def table(self, spec: Spec, z: Array) -> Table:
        return build(spec, working(z))

    def forward(self, z: Array, spec: Spec, impl: Impl) -> Array:
        if cpu := kernels(impl):
            return cpu.forward(z, self.table(spec, z)).astype(z.dtype, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):  # in branches that `where` discards
            return super().forward(z, spec, impl)

    def backward(self, z: Array, grad: Array, spec: Spec, impl: Impl) -> Array:
        if cpu := kernels(impl):
            return cpu.backward(z, grad, self.table(spec, z)).astype(z.dtype, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            return super().backward(z, grad, spec, impl)


NUMPY = NumPyBackend(np)
