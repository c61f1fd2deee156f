"""Run a CPU kernel: the one place where it gets addresses, and so where its arrays are checked.

Numba's own thread pools die in forked workers or abort under concurrent callers, so we use none.
"""

import contextlib
import functools
import math
import os
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..._arrays import check_shape
from ..._types import Array, Shape

CURSOR, COUNT, CLAIM, ARGUMENTS = range(4)  # the places in a job, which `jit` explains


class Compiled(NamedTuple):
    """A C function that takes the address of a job."""

    name: str
    address: int
    call: Callable[[int], None]  # releases the GIL
    places: dict[str, int]  # of its arguments in a job


class Plan:
    """A call of a kernel on arrays of known shapes. An array that is left out gets no address.

    Args:
        count: The items of work, which threads may divide.
        cost: Roughly, the nanoseconds that they take in all.
        turns: The parts that each thread claims: more even out the load, fewer reuse caches.
        numbers: The kernel's other arguments.
    """

    def __init__(
        self, kernel: Compiled, dtype: str, inputs: dict[str, Shape], outputs: dict[str, Shape],
        count: int, cost: float, turns: int, **numbers: int,
    ) -> None:  # fmt: skip
        self.kernel, self.dtype, self.inputs, self.outputs = kernel, dtype, inputs, outputs
        self.count, self.cost, self.turns = count, cost, turns
        self.job = array("q", [0, count, count] + [0] * len(kernel.places))
        for name, value in numbers.items():
            self.job[kernel.places[name]] = value

    def share(self, threads: int, worth_sharing: float) -> tuple[int, int]:
        """How many of these threads to use, and the items that each claims at a time."""
        shares = min(int(2 * self.cost / worth_sharing), self.count)
        if min(threads, shares) < 2:
            return 1, self.count
        return min(threads, shares), -(-self.count // min(shares, self.turns * threads))


class Host:
    """What the kernels need from an array library. Here, NumPy's memory and Python's threads."""

    def run(self, plan: Plan, **inputs: Array) -> dict[str, Array]:
        """The plan's outputs, by name."""
        job, places, dtype = plan.job[:], plan.kernel.places, plan.dtype
        arrays, outputs = [], {}
        for name, shape in plan.inputs.items():
            x = inputs[name]
            check_shape(name, x, shape)
            arrays.append(x := self.contiguous(x, dtype))
            job[places[name]] = self.address(x)
        for name, shape in plan.outputs.items():
            outputs[name] = x = self.empty(shape, dtype)
            job[places[name]] = self.address(x)

        threads = 1
        if plan.cost > 10_000 and plan.cost > (worth_sharing := self.worth_sharing()):
            threads, job[CLAIM] = plan.share(self.threads(), worth_sharing)
        if threads > 1:
            self.team(plan.kernel, job, threads, [*arrays, *outputs.values()])
        else:
            plan.kernel.call(job.buffer_info()[0])
        return outputs

    def empty(self, shape: Shape, dtype: str) -> Array:
        return aligned(shape, dtype)

    def contiguous(self, x: Array, dtype: str) -> Array:
        return np.ascontiguousarray(x, dtype)

    def address(self, x: Array) -> int:
        return int(x.ctypes.data)

    def strides(self, x: Array) -> Shape:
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

    def worth_sharing(self) -> float:
        """The nanoseconds of work that repay waking another thread."""
        return 400_000

    def team(self, kernel: Compiled, job: array, threads: int, arrays: list[Array]) -> None:
        def work(keep_alive: list[Array] = arrays) -> None:  # even if the caller is interrupted
            kernel.call(job.buffer_info()[0])

        helpers = []
        with contextlib.suppress(RuntimeError):  # pools take no work once the main thread ends
            for _ in range(threads - 1):
                helpers.append(_pool(os.getpid()).submit(work))
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def aligned(shape: Shape, dtype: str) -> np.ndarray:
    """An empty array. A large one starts on a cache line, so that wide vectors do not span two."""
    size = math.prod(shape)
    if size < 1 << 17:
        return np.empty(shape, dtype)
    memory = np.empty(size + 16, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + size].reshape(shape)


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fta")


NUMPY_HOST = Host()
