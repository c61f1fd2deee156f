"""Let XLA call a CPU kernel, through its foreign function interface and with no C compiler.

A call has one attribute, an array of 64-bit integers that `describe` makes. It holds no address, so
a compiled program stays valid in another process. The handler reads XLA's structs as 8-byte words,
at the offsets of ``xla/ffi/api/c_api.h``, which only ever grow within a major version.
"""

import ctypes
import functools
import sys
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from ..language.flow import Variable, as_long_as, either, loop, when
from ..language.memory import Memory
from ..language.simd import BUILDER, INT64, Lanes, Operand, integer
from .jit import address_of, c_function
from .launch import CLAIM, NUMPY_HOST, Compiled, Plan, share

MAJOR_VERSION = 0
WORTH_SHARING = 60_000  # nanoseconds of work that repay waking one of XLA's threads

EXTENSION, API, CONTEXT, OPERANDS, RESULTS, ATTRIBUTES = 1, 2, 3, 5, 10, 15  # in the call frame
LENGTH, ITEMS, ATTRIBUTE_ITEMS = 2, 4, 5  # in each of those three lists
BUFFER_DATA, ARRAY_DATA = 3, 2
EXTENSION_TYPE, METADATA, METADATA_TYPE, VERSION = 1, 3, 1, 3
DESTROY_ERROR, SCHEDULE = 8, 17  # functions of the API

HOLDERS, WORKING, KERNEL, JOB = range(4)  # in the block that the threads of a call share

words = Memory.at


def describe(plan: Plan) -> np.ndarray:
    """The threads, the job's length, the job, and the places in it of the operands and results."""
    job = plan.job[:]
    threads, job[CLAIM] = share(plan, NUMPY_HOST.threads(), WORTH_SHARING)
    places = [plan.kernel.places[name] for name in (*plan.inputs, *plan.outputs)]
    return np.array([threads, len(job), *job, *places], np.int64)


def handler(kernel: Compiled, minor_version: int) -> Callable[[int], int]:
    """A ctypes function for XLA to call. Keep it alive for as long as that may happen."""
    helper = _helper()

    def handle(frame: Memory) -> None:
        extension, asks_version = words(frame[EXTENSION]), Variable(0)
        with when(frame[EXTENSION] != 0):
            asks_version.add(extension[EXTENSION_TYPE] & 0xFFFFFFFF == METADATA_TYPE)
        for asks in either(asks_version.get() != 0):
            if asks:
                words(extension[METADATA])[VERSION] = minor_version << 32 | MAJOR_VERSION
            else:
                _run(frame, kernel.address, address_of(helper))

    return c_function(handle)


def _run(frame: Memory, kernel: int, helper: int) -> None:
    plan = words(words(words(frame[ATTRIBUTES + ATTRIBUTE_ITEMS])[0])[ARRAY_DATA])
    threads, length = plan[0], plan[1]
    # On the heap, since waiting for a thread that has not started could wait for ever.
    block = words(_call(_system("malloc"), 8 * (length + JOB)))
    block[HOLDERS], block[WORKING], block[KERNEL] = threads, 0, kernel
    for n in loop(length):
        block[n + JOB] = plan[n + 2]
    places = plan + (length + 2)
    for buffers in frame + OPERANDS, frame + RESULTS:
        for n in loop(buffers[LENGTH]):
            block[places[n] + JOB] = words(words(buffers[ITEMS])[n])[BUFFER_DATA]
        places += buffers[LENGTH]

    for _ in loop(threads - 1):
        _recruit(frame, helper, block)
    _call(kernel, (block + JOB).address())
    for _ in as_long_as(lambda: (block + WORKING).fetch_add(0) != 0):
        _call(_system("yield"), 0)
    _release(block)


def _recruit(frame: Memory, helper: int, block: Memory) -> None:
    api, request = words(frame[API]), Memory.on_stack(INT64, 5)
    request[0], request[1] = 40, 0  # its size in bytes, and no extension
    request[2], request[3], request[4] = frame[CONTEXT], helper, block.address()
    error = _call(api[SCHEDULE], request.address())
    with when(error != 0):  # there is no pool, so the caller does it all
        request[0], request[2] = 24, error
        _call(api[DESTROY_ERROR], request.address())
        _release(block)


@functools.cache
def _helper() -> Callable[[int], int]:
    """What one of XLA's threads does. If it comes late, the job has nothing left to claim."""

    def help_out(block: Memory) -> None:
        (block + WORKING).fetch_add(1)
        _call(block[KERNEL], (block + JOB).address())
        (block + WORKING).fetch_add(-1)
        _release(block)

    return c_function(help_out)


def _release(block: Memory) -> None:
    with when((block + HOLDERS).fetch_add(-1) == 1):
        _call(_system("free"), block.address())


def _call(address: Operand, argument: Operand) -> Lanes:
    """Call a C function with one word. Ignore the result if it has none."""
    builder, kind = BUILDER.get(), ir.FunctionType(INT64, [INT64])
    function = builder.inttoptr(integer(address).value, kind.as_pointer())
    return Lanes(builder.call(function, [integer(argument).value]))


def _system(name: str) -> int:
    """A function's address. If it were linked by name and missing, LLVM would abort."""
    if sys.platform == "win32":
        library, name = ("kernel32", "SwitchToThread") if name == "yield" else ("ucrtbase", name)
        return address_of(ctypes.CDLL(library)[name])
    return address_of(ctypes.CDLL(None)["sched_yield" if name == "yield" else name])
