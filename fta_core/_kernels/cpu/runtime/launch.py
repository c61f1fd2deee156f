"""Run a CPU kernel: the one place where it gets addresses, and so where its arrays are checked.

Numba's own thread pools die in forked workers or abort under concurrent callers, so we use none.
"""

import contextlib
import ctypes
import functools
import math
import os
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ...._arrays import shape_error
from ...._types import Array, Shape

CURSOR, COUNT, CLAIM, ARGUMENTS = range(4)  # the places in a job, which `jit` explains
LEAST_SHARED = 12_000  # nanoseconds of work that repay even a thread that is already spinning


class Compiled(NamedTuple):
    """A C function that takes the address of a job."""

    name: str
    address: int
    call: Callable[[int], int]  # releases the GIL
    places: dict[str, int]  # of its arguments in a job
    dtypes: dict[str, str]  # of those that are arrays


class Work(NamedTuple):
    items: int  # which threads may divide
    nanoseconds: float  # that they take in all, roughly
    turns: int = 1  # the parts that each thread claims: more even out the load, fewer reuse caches


class Plan:
    """A call of a kernel on arrays of known shapes. An array that is left out gets no address."""

    def __init__(
        self,
        kernel: Compiled,
        inputs: dict[str, Shape],
        outputs: dict[str, Shape],
        work: Work,
        numbers: dict[str, int],
    ) -> None:
        self.kernel, self.inputs, self.outputs, self.work = kernel, inputs, outputs, work
        self.job = array("q", [0, work.items, work.items] + [0] * len(kernel.places))
        for name, value in numbers.items():
            self.job[kernel.places[name]] = value
        self.reads, self.writes = (
            [(name, shape, kernel.dtypes[name], kernel.places[name]) for name, shape in x.items()]
            for x in (inputs, outputs)
        )

    def check(self, shapes: dict[str, Shape]) -> None:
        """For a host that takes the addresses itself."""
        for name, shape in self.inputs.items():
            if shapes[name] != shape:
                raise shape_error(name, shapes[name], shape)


@functools.lru_cache(maxsize=1024)
def share(plan: Plan, threads: int, worth_sharing: float) -> tuple[int, int]:
    """How many of these threads to use, and the items that each claims at a time."""
    items, nanoseconds, turns = plan.work
    shares = min(int(2 * nanoseconds / worth_sharing), items)
    if min(threads, shares) < 2:
        return 1, items
    return min(threads, shares), -(-items // min(shares, turns * threads))


class Host:
    """What the kernels need from an array library. Here, NumPy's memory and Python's threads."""

    def run(self, plan: Plan, **inputs: Array) -> dict[str, Array]:
        """The plan's outputs, by name."""
        job, outputs = plan.job[:], {}
        for name, shape, dtype, place in plan.reads:
            x = inputs[name]
            if x.shape != shape:
                raise shape_error(name, x.shape, shape)
            inputs[name], job[place] = self.contiguous(x, dtype)
        for name, shape, dtype, place in plan.writes:
            outputs[name], job[place] = self.empty(shape, dtype)

        threads, cost = 1, plan.work.nanoseconds
        if cost > LEAST_SHARED and cost > (worth_sharing := self.worth_sharing()):
            threads, job[CLAIM] = share(plan, self.threads(), worth_sharing)
        if threads > 1:
            self.team(plan.kernel, job, threads, [inputs, outputs])
        else:
            plan.kernel.call(job.buffer_info()[0])
        return outputs

    def empty(self, shape: Shape, dtype: str) -> tuple[Array, int]:
        """A new array, and its address."""
        return self.contiguous(aligned(shape, dtype), dtype)

    def contiguous(self, x: Array, dtype: str) -> tuple[Array, int]:
        """x or a copy that a kernel can read, and its address."""
        x = np.ascontiguousarray(x, dtype)
        if x.size and x.flags.writeable:  # a microsecond faster, of the few that a small call takes
            return x, ctypes.addressof(ctypes.c_char.from_buffer(x))
        return x, x.ctypes.data

    def is_broadcast(self, x: Array) -> bool:
        """Whether x is one number, repeated."""
        return not any(x.strides)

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

    def team(self, kernel: Compiled, job: array, threads: int, arrays: object) -> None:
        def work(keep_alive: object = arrays) -> None:  # even if the caller is interrupted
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
