"""Let XLA call a CPU kernel, through its foreign function interface and with no C compiler.

A call has one attribute, an array of 64-bit integers that `describe` makes. It holds no address, so
a compiled program stays valid in another process. The handler reads XLA's structs as 8-byte words,
at the offsets of ``xla/ffi/api/c_api.h``, which only ever grow within a major version.
"""

import ctypes
import functools
import sys
from collections.abc import Callable

import numba
import numpy as np
from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from .jit import STAMP, Integers, c_function, fetch_add, helper
from .launch import CLAIM, NUMPY_HOST, Compiled, Plan, share
from .simd import Intrinsic, Values, stack_like

MAJOR_VERSION = 0
WORTH_SHARING = 60_000  # nanoseconds of work that repay waking one of XLA's threads

EXTENSION, API, CONTEXT, OPERANDS, RESULTS, ATTRIBUTES = 1, 2, 3, 5, 10, 15  # in the call frame
LENGTH, ITEMS, ATTRIBUTE_ITEMS = 2, 4, 5  # in each of those three lists
BUFFER_DATA, ARRAY_DATA = 3, 2
EXTENSION_TYPE, METADATA, METADATA_TYPE, VERSION = 1, 3, 1, 3
DESTROY_ERROR, SCHEDULE = 8, 17  # functions of the API

HOLDERS, WORKING, KERNEL, FREE, JOB = range(5)  # in the block that the threads of a call share

_WORD = ir.IntType(64)


@intrinsic
def _words(context: Context, address: numba.types.Type) -> Intrinsic:
    """The memory at an address."""

    def generate(_: BaseContext, builder: ir.IRBuilder, __: Signature, args: Values) -> ir.Value:
        return builder.inttoptr(args[0], _WORD.as_pointer())

    return numba.types.CPointer(numba.int64)(numba.int64), generate


@intrinsic
def _call(context: Context, function: numba.types.Type, argument: numba.types.Type) -> Intrinsic:
    """Call the C function at an address with one pointer. Ignore the result if it has none."""

    def generate(_: BaseContext, builder: ir.IRBuilder, __: Signature, args: Values) -> ir.Value:
        kind = ir.FunctionType(_WORD, [args[1].type])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return numba.int64(numba.int64, argument), generate


@helper
def _release(block: int) -> None:
    if fetch_add(_words(block + 8 * HOLDERS), -1) == 1:
        _call(_words(block)[FREE], block)


def _help(block: int) -> None:
    """What one of XLA's threads does. If it comes late, the job has nothing left to claim."""
    fetch_add(_words(block + 8 * WORKING), 1)
    _call(_words(block)[KERNEL], block + 8 * JOB)
    fetch_add(_words(block + 8 * WORKING), -1)
    _release(block)


@helper
def _recruit(frame: Integers, task: int, block: int) -> None:
    api, request = _words(frame[API]), stack_like(frame, 5)
    request[0], request[1], request[2], request[3], request[4] = 40, 0, frame[CONTEXT], task, block
    error = _call(api[SCHEDULE], request)
    if error:  # there is no pool, so the caller does it all
        request[0], request[2] = 24, error
        _call(api[DESTROY_ERROR], request)
        _release(block)


def _handle(
    frame: Integers, kernel: int, task: int, version: int, malloc: int, free: int, give_way: int
) -> None:
    extension = _words(frame[EXTENSION])
    if frame[EXTENSION] and extension[EXTENSION_TYPE] & 0xFFFFFFFF == METADATA_TYPE:
        _words(extension[METADATA])[VERSION] = version
        return
    plan = _words(_words(_words(frame[ATTRIBUTES + ATTRIBUTE_ITEMS])[0])[ARRAY_DATA])
    threads, length = plan[0], plan[1]
    # On the heap, since waiting for a thread that has not started could wait for ever.
    block = _call(malloc, 8 * (JOB + length))
    shared = _words(block)
    shared[HOLDERS], shared[WORKING], shared[KERNEL], shared[FREE] = threads, 0, kernel, free
    for n in range(length):
        shared[JOB + n] = plan[2 + n]
    place = 2 + length
    for buffers in (OPERANDS, RESULTS):
        for n in range(frame[buffers + LENGTH]):
            shared[JOB + plan[place]] = _words(_words(frame[buffers + ITEMS])[n])[BUFFER_DATA]
            place += 1

    for _ in range(threads - 1):
        _recruit(frame, task, block)
    _call(kernel, block + 8 * JOB)
    while fetch_add(_words(block + 8 * WORKING), 0):
        _call(give_way, 0)
    _release(block)


def describe(plan: Plan) -> np.ndarray:
    """The threads, the job's length, the job, and the places in it of the operands and results."""
    job = plan.job[:]
    threads, job[CLAIM] = share(plan, NUMPY_HOST.threads(), WORTH_SHARING)
    places = [plan.kernel.places[name] for name in (*plan.inputs, *plan.outputs)]
    return np.array([threads, len(job), *job, *places], np.int64)


@functools.cache
def _common() -> tuple["numba.core.ccallback.CFunc", "numba.core.ccallback.CFunc"]:
    word, words = numba.int64, numba.types.CPointer(numba.int64)
    for function in _handle, _help:
        function.__qualname__ = f"{function.__name__}_{STAMP}"
    return c_function(numba.void(words, *[word] * 6), _handle), c_function(numba.void(word), _help)


def _system_functions() -> list[int]:
    """The addresses of the functions that allocate, free, and let another thread run.

    If one is missing, this raises. Were it linked by name, LLVM would abort the process.
    """
    if sys.platform == "win32":
        library, give_way = ctypes.CDLL("ucrtbase"), ctypes.CDLL("kernel32").SwitchToThread
    else:
        library, give_way = ctypes.CDLL(None), ctypes.CDLL(None).sched_yield
    functions = library.malloc, library.free, give_way
    return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]


def handler(kernel: Compiled, minor_version: int) -> Callable[[int], int]:
    """A ctypes function for XLA to call. Keep it alive for as long as that may happen."""
    (common, helping), version = _common(), minor_version << 32 | MAJOR_VERSION
    handle, address, task = common.ctypes, kernel.address, helping.address
    malloc, free, give_way = _system_functions()

    @numba.cfunc(numba.int64(numba.types.CPointer(numba.int64)))
    def for_this_kernel(frame: Integers) -> int:
        handle(frame, address, task, version, malloc, free, give_way)
        return 0  # no error

    vars(for_this_kernel.ctypes)["keep_alive"] = for_this_kernel
    return for_this_kernel.ctypes
