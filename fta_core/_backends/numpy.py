"""NumPy arrays: the CPU kernels, or the reference where Numba is missing."""

import numpy as np

from .._arrays import working
from .._kernels.cpu import loader
from .._kernels.cpu.runtime.launch import NUMPY_HOST
from .._kernels.interface import PositionKernels, SparseKernels, Unavailable
from .._table import Table
from .._types import Array, DType
from ..data import to_numpy
from .generic import Backend
from .operations import OnCpu


class NumPyBackend(OnCpu, Backend):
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

    def sparse_kernels(self, z: Array) -> SparseKernels | Unavailable:
        return loader.activation(self.host)

    def position_kernels(
        self, z: Array, edges: Array, gaps: Array | None
    ) -> PositionKernels | Unavailable:
        return loader.position(self.host, working(z))


NUMPY = NumPyBackend(np, NUMPY_HOST)
