"""What the CPU kernels need from an array library: memory and threads.

Numba's own thread pools die in forked workers or abort under concurrent callers, so we use none.
"""

import contextlib
import functools
import math
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .._reference import Array

_JOBS = [struct.Struct(f"{n}q").pack for n in range(32)]  # `jit` has the layout


def aligned(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """An empty array. A large one starts on a cache line, so that wide vectors do not span two."""
    size = math.prod(shape)
    if size < 1 << 17:
        return np.empty(shape, dtype)
    memory = np.empty(size + 16, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + size].reshape(shape)


class Host:
    """NumPy's memory, and Python's threads."""

    worth_sharing = 400_000  # nanoseconds of work that repay waking a sleeping thread

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return aligned(shape, dtype)

    def contiguous(self, x: Array, dtype: str) -> Array:
        return np.ascontiguousarray(x, dtype)

    def address(self, x: Array) -> int:
        return int(x.ctypes.data)

    def strides(self, x: Array) -> tuple[int, ...]:
        return tuple(x.strides)

    def threads(self) -> int:
        """The lower of Numba's limit and OMP_NUM_THREADS."""
        import numba

        try:
            numba.threading_layer()  # asking Numba before its pool is up would start the pool
            limit = numba.get_num_threads()
        except ValueError:
            limit = numba.config.NUMBA_NUM_THREADS
        omp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
        return int(max(1, min(limit, int(omp))) if omp.isdecimal() else limit)

    def run(
        self, kernel: Any, count: int, cost: float, turns: int, arrays: Any, *numbers: int
    ) -> None:
        """Run a kernel over ``count`` items that take about ``cost`` nanoseconds in all.

        Each thread claims its share in ``turns`` parts: more even out the load, fewer reuse caches.
        """
        threads, items = 1, count
        if cost > self.worth_sharing and (threads := min(count, self.threads())) > 1:
            shares = int(2 * cost / self.worth_sharing)
            threads, items = min(threads, shares), -(-count // min(shares, turns * threads))
        layout = _JOBS[3 + len(arrays) + len(numbers)]
        job = layout(0, count, items, *map(self.address, arrays), *numbers)
        if threads > 1:
            self.team(kernel, job, threads, arrays)
        else:
            kernel.call(job)

    def team(self, kernel: Any, job: bytes, threads: int, arrays: Any) -> None:
        def work(keep_alive: Any = arrays) -> None:  # even if the caller is interrupted
            kernel.call(job)

        helpers = []
        with contextlib.suppress(RuntimeError):  # pools take no work once the main thread ends
            for _ in range(threads - 1):
                helpers.append(_pool(os.getpid()).submit(work))
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fta")


FIRST_PROCESS = os.getpid()
NUMPY_HOST = Host()
