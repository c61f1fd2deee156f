"""Compile a CPU kernel to a C function that any number of threads can join.

A kernel is a function of its arguments, in a NamedTuple; a `Span` of the items of work; and any
constants that it is compiled for. The C function takes a *job*: 64-bit integers that hold a cursor,
the number of items, the items to claim at a time, and then the arguments. Each thread claims items
until none are left.
"""

import contextlib
import ctypes
import functools
import inspect
import types
import typing
import zlib
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from ..language.flow import Span, Variable, as_long_as
from ..language.memory import FEATURES, PROCESSOR, Memory
from ..language.simd import BUILDER, INT64, Lanes, minimum
from .launch import ARGUMENTS, CLAIM, COUNT, CURSOR, Compiled

# The kinds of argument, beside `Lanes` for an integer and NamedTuples of all these.
Reals = Annotated[Memory, "the working type"]
Integers = Annotated[Memory, "int64"]

_ELEMENTS = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "int64": INT64}

# Numba checks a cached function against its own file alone, yet ours are written by others.
_CPU, _CORE = Path(__file__).parents[1], Path(__file__).parents[3]
_SOURCES = [_CORE / f"_{x}.py" for x in ("reference", "branches", "table")] + [*_CPU.rglob("*.py")]
STAMP = zlib.crc32(b"".join(path.read_bytes() for path in sorted(_SOURCES)))


@functools.cache
def compiled(kernel: Callable[..., None], dtype: str, *constants: Hashable) -> Compiled:
    """The kernel as a C function, from Numba's cache if it is there."""
    bundle = next(iter(typing.get_type_hints(kernel).values()))
    kinds = dict(_flattened(bundle))
    places = {name: place for place, name in enumerate(kinds, ARGUMENTS)}
    dtypes = {
        n: dtype if kind is Reals else "int64" for n, kind in kinds.items() if kind is not Lanes
    }

    def work(job: Memory) -> None:
        def unpack(name: str, kind: Any) -> Any:
            if hasattr(kind, "_fields"):
                return kind(*(unpack(*field) for field in kind.__annotations__.items()))
            word = job[places[name]]
            return Memory.at(word, _ELEMENTS[dtypes[name]]) if name in dtypes else word

        arguments, count, claim = unpack("", bundle), job[COUNT], job[CLAIM]
        start = Variable((job + CURSOR).fetch_add(claim))
        for _ in as_long_as(lambda: start.get() < count):
            kernel(arguments, Span(start.get(), minimum(claim, count - start.get())), *constants)
            start.set((job + CURSOR).fetch_add(claim))

    # Two kinds of processor that shared a name could each be left with the other's machine code.
    variant = zlib.crc32(repr((constants, PROCESSOR, FEATURES)).encode())
    name = f"{kernel.__name__}_{dtype}_{variant}_{STAMP}"
    call = c_function(work, cache_as=name)
    return Compiled(name, address_of(call), call, places, dtypes)


def _flattened(bundle: Any) -> Iterator[tuple[str, Any]]:
    for name, kind in bundle.__annotations__.items():
        yield from _flattened(kind) if hasattr(kind, "_fields") else [(name, kind)]


def _entry(first: int, second: int) -> int:
    return write_body(first, second)  # type: ignore[name-defined]  # noqa: F821 (each has its own)


def c_function(body: Callable[..., Lanes | None], cache_as: str = "") -> Callable[[int], int]:
    """A C function of one or two addresses of 64-bit integers. By default it returns 0.

    It is compiled for two, and a caller leaves out any that the body does not take. A call from
    Python releases the GIL.
    """

    def generate(context: object, builder: ir.IRBuilder, _: object, values: list) -> ir.Value:
        BUILDER.set(builder)
        taken = values[: len(inspect.signature(body).parameters)]
        result = body(*(Memory.at(Lanes(address)) for address in taken))
        return INT64(0) if result is None else result.value

    write_body = intrinsic(lambda context, first, second: (first(first, second), generate))
    entry = types.FunctionType(_entry.__code__, globals() | {"write_body": write_body})
    # A name per variant gives each its own cache file, so concurrent processes cannot mix them up.
    entry.__qualname__ = cache_as or body.__name__
    native = _with_cache(entry) if cache_as else _compile(entry)
    call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(native.address)
    vars(call)["keep_alive"] = native
    return call


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _compile(entry: Callable[..., int], cache: bool = False) -> Any:
    return numba.cfunc(numba.int64(numba.int64, numba.int64), cache=cache, _nrt=False)(entry)


def _with_cache(entry: Callable[..., int]) -> Any:
    """From Numba's cache if that can be read, and into it if it can be written."""
    with contextlib.suppress(Exception):  # a damaged file can raise anything
        return _compile(entry, cache=True)
    with contextlib.suppress(Exception):
        numba.core.caching.FunctionCache(entry).flush()  # forget that file
        return _compile(entry, cache=True)
    return _compile(entry)
