"""CuPy arrays: the CUDA C kernels, on the input's device and that device's current stream."""

import functools
from typing import Any

import array_api_compat.cupy as xp
import cupy

from .._arrays import working
from .._kernels import cuda
from .._reference import Array
from .._table import Table, build
from .generic import Backend, Impl, same_device


@functools.cache  # never evicted: a captured CUDA graph holds the table's address
def _resident(key: str, dtype: str, device: int) -> Table:
    table = build(key, dtype)
    with cupy.cuda.Device(device):
        return table.on(cupy.asarray(table.rows, blocking=True))  # then any stream may read it


class CuPyDevice:
    empty = staticmethod(cupy.empty)
    contiguous = staticmethod(cupy.ascontiguousarray)

    @staticmethod
    @functools.cache
    def kernel(source: str, name: str) -> Any:
        return cupy.RawKernel(source, name, cuda.OPTIONS)


class CuPyBackend(Backend):
    check_devices = staticmethod(same_device)

    def scope(self, z: Array) -> Any:
        return z.device

    def to_numpy(self, z: Array) -> Any:
        return z.get()

    def table(self, key: str, z: Array) -> Table:
        return _resident(key, working(z), z.device.id)

    def forward(self, z: Array, key: str, impl: Impl) -> Array:
        if impl == "reference":
            return super().forward(z, key, impl)
        return cuda.forward(CuPyDevice(), z, self.table(key, z))

    def backward(self, z: Array, grad: Array, key: str, impl: Impl) -> Array:
        if impl == "reference":
            return super().backward(z, grad, key, impl)
        return cuda.backward(CuPyDevice(), z, grad, self.table(key, z))


CUPY = CuPyBackend(xp)
