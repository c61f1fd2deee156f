"""CuPy arrays: the CUDA C kernels, on the input's device and that device's current stream."""

import functools
from contextlib import AbstractContextManager

import array_api_compat.cupy as xp
import cupy
import numpy as np

from .._arrays import dtype_name, working
from .._kernels import probe
from .._kernels.gpu import cuda
from .._kernels.interface import ActivationKernels, Unavailable
from .._spec import Spec
from .._table import Table
from .._types import Array
from .generic import IN_GRAPHS, Backend, Uploads

_UPLOADS = Uploads()


class CuPyDevice:
    empty = staticmethod(cupy.empty)
    contiguous = staticmethod(cupy.ascontiguousarray)

    @staticmethod
    @functools.cache
    def kernel(source: str, name: str) -> cuda.Launch:
        return cupy.RawKernel(source, name, cuda.OPTIONS)


def _load() -> ActivationKernels:
    if cupy.cuda.runtime.is_hip:
        raise RuntimeError("they use a compiler flag, a header and a store that ROCm lacks")
    return cuda.Activation(CuPyDevice())


class CuPyBackend(Backend):
    no_kernel = Unavailable("the fused product has none on a GPU")

    def scope(self, z: Array) -> AbstractContextManager[object]:
        return z.device

    def matmul(self, a: Array, b: Array) -> Array:
        if dtype_name(b) == "bfloat16":  # CuPy's batched product lacks this type
            return (a.astype("float32") @ b.astype("float32")).astype(b.dtype)
        return a @ b

    def from_numpy(self, array: np.ndarray, like: Array) -> Array:
        with like.device:
            return cupy.asarray(array, blocking=True)  # so that any stream may read it

    def table(self, spec: Spec, z: Array) -> Table:
        original, stream = spec.table(working(z)), cupy.cuda.get_current_stream()
        if (table := _UPLOADS.get(original, z.device.id)) is None:
            _UPLOADS.keep(original, z.device.id, table := self.upload(original, z))
        if stream.ptr and not cupy.cuda.runtime.is_hip and stream.is_capturing():
            IN_GRAPHS[id(table)] = table
        return table

    def activation_kernels(
        self, z: Array, grad: Array, table: Table
    ) -> ActivationKernels | Unavailable:
        return probe.activation(f"CUDA kernels on GPU {z.device.id}", _load, xp, z, grad, table)


CUPY = CuPyBackend(xp)
