"""torch's memory and threads, for the CPU kernels."""

import functools
import os
from array import array
from pathlib import Path

import torch
from torch import Tensor

from ..._kernels.cpu.launch import Compiled, Host, aligned
from ..._types import Array, Shape
from . import private

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_FORKED_WITHOUT_EXEC = 0x40  # among the flags that Linux keeps for a process


@functools.cache
def _openmp_is_safe(pid: int) -> bool:
    """OpenMP hangs in a forked child, even if the fork came before this library was imported."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    return bool(flags) and not flags & _FORKED_WITHOUT_EXEC  # some sandboxes report no flags


class TorchHost(Host):
    """torch's OpenMP threads spin between operations. Ours would have to wake, then fight them."""

    def empty(self, shape: Shape, dtype: str) -> Tensor:
        # NumPy asks for huge pages, which makes a large output several times faster to fill.
        return torch.from_numpy(aligned(shape, dtype))

    def contiguous(self, x: Tensor, dtype: str) -> Tensor:
        if not x.is_cpu:
            raise ValueError(f"z is on the CPU, but another array is on {x.device}")
        if x.dtype is _DTYPES[dtype] and x.is_contiguous() and x.data_ptr() and not x.is_neg():
            return x
        return self.empty(x.shape, dtype).copy_(x.detach().resolve_neg())

    def address(self, x: Tensor) -> int:
        return x.data_ptr()

    def strides(self, x: Tensor) -> Shape:
        return x.stride()

    def threads(self) -> int:
        return torch.get_num_threads()

    def worth_sharing(self) -> float:
        return 12_000 if self._borrows_threads() else super().worth_sharing()

    def team(self, kernel: Compiled, job: array, threads: int, arrays: list[Array]) -> None:
        if private.openmp_parallel and self._borrows_threads():
            # The full team, as OpenMP destroys the threads that a smaller one leaves out.
            private.openmp_parallel(kernel.address, job.buffer_info()[0], self.threads(), 0)
        else:
            super().team(kernel, job, threads, arrays)

    def _borrows_threads(self) -> bool:
        return private.openmp_parallel is not None and _openmp_is_safe(os.getpid())


TORCH_HOST = TorchHost()
