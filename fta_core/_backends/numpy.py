"""NumPy arrays: the CPU kernels, or the reference where Numba is missing."""

import numpy as np

from .._arrays import working
from .._kernels.cpu import loader
from .._kernels.cpu.launch import NUMPY_HOST
from .._kernels.interface import ActivationKernels, LinearKernels, PositionKernels
from .._table import Table
from .._types import Array, DType, Impl
from ..data import to_numpy
from .generic import Backend


class NumPyBackend(Backend):
    def asarray(self, z: Array) -> Array:
        return z if type(z) is np.ndarray else to_numpy(z)

    def default_float(self) -> DType:
        return np.float64

    def from_numpy(self, array: np.ndarray, like: Array) -> Array:
        return array

    def upload(self, table: Table, z: Array) -> Table:
        return table

    def can_read(self, x: Array) -> bool:
        return True

    def position_kernels(self, z: Array, edges: Array, gaps: Array | None) -> PositionKernels | str:
        return loader.position(NUMPY_HOST, working(z))

    def activation_kernels(self, z: Array, grad: Array, table: Table) -> ActivationKernels | str:
        return loader.activation(NUMPY_HOST)

    def linear_kernels(
        self, z: Array, weight: Array, table: Table, impl: Impl
    ) -> LinearKernels | str:
        sizes = z.shape, weight.shape[-1]
        return loader.linear(NUMPY_HOST, table.layout, *sizes, working(weight), impl)


NUMPY = NumPyBackend(np)
