"""Run a job from compiled code, with no Python. XLA's handler and TensorFlow's both do so."""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterable

import numpy as np
from llvmlite import ir

from ..language.flow import as_long_as, loop, when
from ..language.memory import Memory
from ..language.simd import BUILDER, INT64, Lanes, Operand, integer
from .jit import address_of, c_function
from .launch import CLAIM, NUMPY_HOST, Plan, share

WORTH_SHARING = 60_000  # nanoseconds of work that repay waking a thread that needs no GIL

THREADS, LENGTH, FIRST_WORD = range(3)  # in a description
HOLDERS, WORKING, KERNEL, JOB = range(4)  # in the block that the threads of a call share

words = Memory.at


def describe(plan: Plan, arrays: Iterable[str]) -> np.ndarray:
    """The threads, the job's length, the job, and the place in it of each of these arrays."""
    job, used = [*plan.job, 0], plan.inputs | plan.outputs  # no kernel reads that last word
    threads, job[CLAIM] = share(plan, NUMPY_HOST.threads(), WORTH_SHARING)
    places = [plan.kernel.places[name] if name in used else len(job) - 1 for name in arrays]
    return np.array([threads, len(job), *job, *places], np.int64)


class Team:
    """The code for one call: set each array's address, and then run."""

    def __init__(self, description: Memory, kernel: Operand) -> None:
        self.threads, length = description[THREADS], description[LENGTH]
        # On the heap, since waiting for a thread that has not started could wait for ever.
        self.block = block = words(call(system("malloc"), 8 * (length + JOB)))
        block[HOLDERS], block[WORKING], block[KERNEL] = 1, 0, kernel
        for n in loop(length):
            block[n + JOB] = description[n + FIRST_WORD]
        self.places = description + (length + FIRST_WORD)

    def set_address(self, array: Operand, address: Lanes) -> None:
        self.block[self.places[array] + JOB] = address

    def run(self, recruit: Callable[[Lanes], Lanes]) -> None:
        """``recruit(address)`` tells whether another thread will call the `helper` with it."""
        block = self.block
        for _ in loop(self.threads - 1):
            (block + HOLDERS).fetch_add(1)
            with when(~recruit(block.address())):
                (block + HOLDERS).fetch_add(-1)
        call(block[KERNEL], (block + JOB).address())
        wait_while(lambda: (block + WORKING).fetch_add(0) != 0)
        _release(block)

    def give_up(self) -> None:
        _release(self.block)


@functools.cache
def helper() -> Callable[[int], int]:
    """What another thread does. If it comes late, the job has nothing left to claim."""

    def help_out(block: Memory) -> None:
        (block + WORKING).fetch_add(1)
        call(block[KERNEL], (block + JOB).address())
        (block + WORKING).fetch_add(-1)
        _release(block)

    return c_function(help_out)


def _release(block: Memory) -> None:
    with when((block + HOLDERS).fetch_add(-1) == 1):
        call(system("free"), block.address())


def wait_while(condition: Callable[[], Lanes]) -> None:
    for _ in as_long_as(condition):
        call(system("yield"))


def call(address: Operand, *arguments: Operand) -> Lanes:
    """Call a C function of integers and pointers. Ignore the result if it has none."""
    builder, kind = BUILDER.get(), ir.FunctionType(INT64, [INT64] * len(arguments))
    function = builder.inttoptr(integer(address).value, kind.as_pointer())
    return Lanes(builder.call(function, [integer(x).value for x in arguments]))


def system(name: str) -> int:
    """A function's address. If it were linked by name and missing, LLVM would abort."""
    if sys.platform == "win32":
        library, name = ("kernel32", "SwitchToThread") if name == "yield" else ("ucrtbase", name)
        return address_of(ctypes.CDLL(library)[name])
    return address_of(ctypes.CDLL(None)["sched_yield" if name == "yield" else name])
