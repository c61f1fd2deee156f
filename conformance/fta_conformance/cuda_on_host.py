"""Run the CUDA source without a GPU: the host's compiler builds it, and its threads run in turn."""

import ctypes
import functools
import math
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .libraries import NumPy, Unavailable, need

GUARD, FILL = 256, 0xFF  # bytes around every buffer; as floats they are NaN, so stray reads show

_BEFORE = """
#include <string.h>
#include <vector_types.h>
#undef __global__
#undef __device__
#undef __launch_bounds__
#define __global__
#define __device__
#define __launch_bounds__(threads)
static struct { unsigned x; } host_blockIdx, host_threadIdx, host_gridDim;
#define blockIdx host_blockIdx
#define threadIdx host_threadIdx
#define gridDim host_gridDim
inline void __stwb(uint4* to, uint4 bits) { if (size_t(to) % 16) __builtin_trap(); *to = bits; }
template <class T> T fmax(T a, T b) { return __builtin_fmax(a, b); }
template <class T> T fmin(T a, T b) { return __builtin_fmin(a, b); }
"""
_AFTER = """
#define EACH_THREAD(call) gridDim.x = blocks; \\
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) \\
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) call;
extern "C" void run_forward(unsigned blocks, unsigned threads,
    Stored* z, Real* rows, Stored* out, Offset n) { EACH_THREAD(forward(z, rows, out, n)) }
extern "C" void run_backward(unsigned blocks, unsigned threads, Stored* z, Grad* grad,
    Real* rows, Stored* out, Offset n) { EACH_THREAD(backward(z, grad, rows, out, n)) }
"""


class WithHostCompiler(NumPy):
    def __init__(self) -> None:
        toolchain()


@functools.cache
def toolchain() -> list[str]:
    if not (compiler := shutil.which("c++")):
        raise Unavailable("there is no C++ compiler")
    finder = need("cuda.pathfinder").find_nvidia_header_directory
    if not all(headers := [finder(part) for part in ("cudart", "nvcc", "cccl")]):
        raise Unavailable("the CUDA headers are not installed")
    flags = "-std=c++17 -O1 -ffp-contract=off -fno-strict-aliasing -shared -fPIC -w"
    return [compiler, *flags.split(), *(f"-I{folder}" for folder in headers)]


@functools.cache
def _build(source: str) -> ctypes.CDLL:
    includes, typedef, rest = source.partition("typedef")
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "kernels.so"))
        text = includes + _BEFORE + typedef + rest + _AFTER
        command = [*toolchain(), "-x", "c++", "-", "-o", library]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return ctypes.CDLL(library)


class HostDevice:
    """A stand-in for a GPU, which checks after each launch that no guard byte has changed."""

    def __init__(self) -> None:
        self.guards: list[np.ndarray] = []

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.full(size + 3 * GUARD, FILL, np.uint8)
        start = GUARD + -memory.ctypes.data % GUARD  # aligned as a GPU's allocations are
        self.guards += [memory[:start], memory[start + size :]]
        return memory[start : start + size].view(dtype).reshape(shape)

    def contiguous(self, x: np.ndarray) -> np.ndarray:
        copy = self.empty(x.shape, x.dtype)
        copy[...] = x
        return copy

    def check_guards(self) -> None:
        guards, self.guards = self.guards, []
        if any((guard != FILL).any() for guard in guards):
            raise MemoryError("a kernel wrote outside its buffers")

    def kernel(self, source: str, name: str) -> Callable[[Any, Any, Any], None]:
        def launch(grid: Any, block: Any, args: Any) -> None:
            pointers = [ctypes.c_void_p(x.ctypes.data) for x in args[:-1]]
            _build(source)[f"run_{name}"](*grid, *block, *pointers, ctypes.c_uint64(args[-1]))
            self.check_guards()

        return launch
