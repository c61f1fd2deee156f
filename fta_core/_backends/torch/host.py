"""torch's memory and threads, for the CPU kernels."""

import functools
import os
from array import array
from pathlib import Path

import torch
from torch import Tensor

from ..._kernels.cpu.runtime.launch import LEAST_SHARED, Compiled, Host, aligned
from ..._kernels.storage import check_storage
from ..._types import Shape
from . import private

_DTYPES = {"float32": torch.float32, "float64": torch.float64, "int64": torch.int64}
_FORKED_WITHOUT_EXEC = 0x40  # among the flags that Linux keeps for a process


@functools.cache
def _can_borrow_threads(pid: int) -> bool:
    """OpenMP hangs in a forked child, even if the fork came before this library was imported."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    is_original = flags and not flags & _FORKED_WITHOUT_EXEC  # some sandboxes report no flags
    return bool(is_original and private.openmp_parallel)


class TorchHost(Host):
    """torch's OpenMP threads spin between operations. Ours would have to wake, then fight them."""

    def empty(self, shape: Shape, dtype: str) -> tuple[Tensor, int]:
        # NumPy asks for huge pages, which makes a large output several times faster to fill.
        x = torch.from_numpy(aligned(shape, dtype))
        return x, x.data_ptr()

    def contiguous(self, x: Tensor, dtype: str) -> tuple[Tensor, int]:
        if not x.is_cpu:
            raise ValueError(f"z is on the CPU, but another array is on {x.device}")
        check_storage(x)
        is_usable = x.dtype is _DTYPES[dtype] and x.is_contiguous() and not x.is_neg()
        if is_usable and (address := x.data_ptr()):  # a tensor that is known to be 0 has none
            return x, address
        copy, address = self.empty(x.shape, dtype)
        return copy.copy_(x.detach().resolve_neg()), address

    def is_broadcast(self, x: Tensor) -> bool:
        return not any(x.stride())

    def threads(self) -> int:
        return torch.get_num_threads()

    def worth_sharing(self) -> float:
        return LEAST_SHARED if _can_borrow_threads(os.getpid()) else super().worth_sharing()

    def team(self, kernel: Compiled, job: array, threads: int, arrays: object) -> None:
        if private.openmp_parallel and _can_borrow_threads(os.getpid()):
            # The full team, as OpenMP destroys the threads that a smaller one leaves out.
            private.openmp_parallel(kernel.address, job.buffer_info()[0], self.threads(), 0)
        else:
            super().team(kernel, job, threads, arrays)


TORCH_HOST = TorchHost()
