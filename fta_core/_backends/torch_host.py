"""torch's memory and threads, for the CPU kernels."""

import ctypes
import os
from typing import Any

import torch
from torch import Tensor, from_numpy

from .._kernels.host import FIRST_PROCESS, Host, aligned

_DTYPES = {"float32": torch.float32, "float64": torch.float64}

# torch's OpenMP threads spin between operations. Ours would have to wake up and then fight them.
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _parallel:
    _parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    _parallel.restype = None


class TorchHost(Host):
    worth_sharing = 12_000 if _parallel else Host.worth_sharing

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        # NumPy asks for huge pages, which makes a large output several times faster to fill.
        return from_numpy(aligned(shape, dtype))

    def contiguous(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype is _DTYPES[dtype] and x.is_contiguous() and x.data_ptr() and not x.is_neg():
            return x
        return self.empty(x.shape, dtype).copy_(x.detach())

    address: Any = staticmethod(Tensor.data_ptr)
    strides: Any = staticmethod(Tensor.stride)
    threads = staticmethod(torch.get_num_threads)

    def team(self, kernel: Any, job: bytes, threads: int, arrays: Any) -> None:
        if _parallel and os.getpid() == FIRST_PROCESS:  # OpenMP hangs after a fork
            # The full team, as OpenMP destroys the threads that a smaller one leaves out.
            _parallel(kernel.address, job, self.threads(), 0)
        else:
            super().team(kernel, job, threads, arrays)


TORCH_HOST = TorchHost()
