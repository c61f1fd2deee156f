"""Compile a CPU kernel to a C function that any number of threads can join.

The function takes a *job*: 64-bit integers that hold a cursor, the number of items, the items to
claim at a time, and then the kernel's arguments. Each thread claims items until none are left.
"""

import ctypes
import functools
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NewType

import numba
import numpy as np
from numba.extending import intrinsic

Kernel = Callable[..., None]
Reals = NewType("Reals", np.ndarray)  # in a kernel, a pointer to numbers of the working type

# Numba checks a cached function against its own file alone, yet ours inline code from others.
_HERE = Path(__file__).parent
_SOURCES = [_HERE.parent / "_reference.py", _HERE.parent / "_table.py", *sorted(_HERE.glob("*.py"))]
_STAMP = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))

_OPTIONS = {"error_model": "numpy", "_nrt": False}
helper = numba.njit(no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


@intrinsic
def _claim(context: Any, job: Any, items: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", *args, "monotonic")

    return numba.int64(job, items), generate


def _unpacker(kinds: list[Any]) -> Any:
    """An intrinsic that gives start, stop, and a job's arguments as these types."""

    @intrinsic
    def unpack(context: Any, job: Any, start: Any, stop: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = list(args[1:])
            for i, kind in enumerate(kinds[2:], 3):
                slot = builder.gep(args[0], [context.get_constant(numba.int64, i)])
                pointer = context.get_value_type(kind).as_pointer()
                values.append(builder.load(builder.bitcast(slot, pointer)))
            return context.make_tuple(builder, signature.return_type, values)

        return numba.types.Tuple(kinds)(job, start, stop), generate

    return unpack


kernel: Any  # each copy of `_work` has its own of these two globals
unpack: Any


def _work(job: Any) -> None:
    count, items = job[1], job[2]
    start = _claim(job, items)
    while start < count:
        stop = start + items if start + items < count else count
        kernel(*unpack(job, start, stop))  # noqa: F821
        start = _claim(job, items)


@functools.cache
def compiled(make: Callable[..., Kernel], dtype: str, *constants: int) -> Any:
    """``make(*constants)``, a function of ``(start, stop, *arguments)``, as a cached C function."""
    function = make(*constants)
    reals = numba.types.CPointer(getattr(numba, dtype))
    kinds = [reals if x is Reals else numba.int64 for x in function.__annotations__.values() if x]
    scope = {"kernel": helper(function), "unpack": _unpacker(kinds)}
    work = types.FunctionType(_work.__code__, globals() | scope)
    # A name per variant gives each its own cache file, so concurrent processes cannot mix them up.
    work.__qualname__ = "_".join(map(str, (make.__name__, dtype, *constants, _STAMP)))
    signature = numba.void(numba.types.CPointer(numba.int64))
    try:
        native = numba.cfunc(signature, cache=True, **_OPTIONS)(work)
    except (RuntimeError, OSError):  # nowhere to write the cache
        native = numba.cfunc(signature, **_OPTIONS)(work)
    native.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(native.address)  # releases the GIL
    return native
