"""Compile a CPU kernel to a C function that any number of threads can join.

The function takes a *job*: 64-bit integers that hold a cursor, the number of items, the items to
claim at a time, and then the kernel's arguments. Each thread claims items until none are left.
"""

import contextlib
import ctypes
import functools
import inspect
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NewType

import numba
import numpy as np
from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from .launch import ARGUMENTS, CLAIM, COUNT, Compiled
from .simd import Intrinsic, Values

Kernel = Callable[..., None]
Reals = NewType("Reals", np.ndarray)  # in a kernel, a pointer to numbers of the working type
Integers = NewType("Integers", np.ndarray)

# Numba checks a cached function against its own file alone, yet ours inline code from others.
_HERE = Path(__file__).parent
_SOURCES = [
    *(_HERE.parents[1] / f for f in ("_reference.py", "_table.py")),
    *sorted(_HERE.glob("*.py")),
]
STAMP = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))

_OPTIONS = {"error_model": "numpy", "_nrt": False}
helper = numba.njit(no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


@intrinsic
def fetch_add(context: Context, pointer: numba.types.Type, amount: numba.types.Type) -> Intrinsic:
    """Add to ``pointer[0]`` atomically, and give what it held before."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return builder.atomic_rmw("add", *args, "seq_cst")

    return numba.int64(pointer, numba.int64), generate


def _unpacker(kinds: list[numba.types.Type]) -> Callable:
    """An intrinsic that gives start, stop, and a job's arguments as these types."""

    @intrinsic
    def unpack(
        context: Context, job: numba.types.Type, start: numba.types.Type, stop: numba.types.Type
    ) -> Intrinsic:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
        ) -> ir.Value:
            values = list(args[1:])
            for i, kind in enumerate(kinds[2:], ARGUMENTS):
                slot = builder.gep(args[0], [context.get_constant(numba.int64, i)])
                pointer = context.get_value_type(kind).as_pointer()
                values.append(builder.load(builder.bitcast(slot, pointer)))
            return context.make_tuple(builder, signature.return_type, values)

        return numba.types.Tuple(kinds)(job, start, stop), generate

    return unpack


kernel: Kernel  # each copy of `_work` has its own of these two globals
unpack: Callable


def _work(job: Integers) -> None:
    count, items = job[COUNT], job[CLAIM]
    start = fetch_add(job, items)
    while start < count:
        stop = start + items if start + items < count else count
        kernel(*unpack(job, start, stop))  # noqa: F821
        start = fetch_add(job, items)


@functools.cache
def compiled(make: Callable[..., Kernel], dtype: str, *constants: int) -> Compiled:
    """``make(*constants)``, a function of ``(start, stop, *arguments)``, as a cached C function."""
    function = make(*constants)
    parameters = inspect.signature(function).parameters
    arrays = {Reals: dtype, Integers: "int64"}
    dtypes = {
        name: arrays[x.annotation] for name, x in parameters.items() if x.annotation in arrays
    }
    pointers = {name: numba.types.CPointer(getattr(numba, x)) for name, x in dtypes.items()}
    kinds = [pointers.get(name, numba.int64) for name in parameters]
    scope = {"kernel": helper(function), "unpack": _unpacker(kinds)}
    work = types.FunctionType(_work.__code__, globals() | scope)
    # A name per variant gives each its own cache file, so concurrent processes cannot mix them up.
    name = work.__qualname__ = "_".join(map(str, (make.__name__, dtype, *constants, STAMP)))
    native = c_function(numba.void(numba.types.CPointer(numba.int64)), work)
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(native.address)
    vars(call)["keep_alive"] = native
    places = {name: place for place, name in enumerate(list(parameters)[2:], ARGUMENTS)}
    return Compiled(name, native.address, call, places, dtypes)


def c_function(signature: Signature, function: Callable) -> "numba.core.ccallback.CFunc":
    """From Numba's cache if that can be read, and into it if it can be written."""
    cached = numba.cfunc(signature, cache=True, **_OPTIONS)
    with contextlib.suppress(Exception):  # a damaged file can raise anything
        return cached(function)
    with contextlib.suppress(Exception):
        numba.core.caching.FunctionCache(function).flush()  # forget that file
        return cached(function)
    return numba.cfunc(signature, **_OPTIONS)(function)
