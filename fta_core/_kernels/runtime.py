"""Compile CPU kernels, and share their work between threads.

The threads are Python's, and the kernels release the GIL. Numba's own parallel layers die in
forked workers or abort under concurrent callers.
"""

import functools
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba

Kernel = Callable[..., None]

# Numba checks a cached kernel against its own file alone, yet ours inline code from other files.
_HERE = Path(__file__).parent
_SOURCES = [_HERE.parent / "_reference.py", _HERE.parent / "_table.py", *sorted(_HERE.glob("*.py"))]
_STAMP = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


@functools.cache
def compiled(make: Callable[..., Kernel], dtype: Any, *constants: int) -> Kernel:
    """The kernel ``make(*constants)``, from the disk cache if it is there.

    The kernel's annotations give its argument types: `In` and `Out` are flat arrays of ``dtype``.
    """
    function = make(*constants)
    real = numba.from_dtype(dtype)
    kinds = {
        "In": numba.types.Array(real, 1, "C", readonly=True),
        "Out": real[::1],
        "int": numba.int64,
    }
    signature = tuple(kinds[x.__name__] for x in function.__annotations__.values() if x)
    # A name per variant gives each its own cache file, so concurrent processes cannot mix them up.
    function.__qualname__ = "_".join(map(str, (make.__name__, dtype, *constants, _STAMP)))
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except (RuntimeError, OSError):  # nowhere to write the cache
        return numba.njit(signature, **options)(function)


def thread_limit() -> int:
    """The threads that a NumPy caller allows: the lower of Numba's limit and OMP_NUM_THREADS."""
    try:
        numba.threading_layer()  # asking Numba before its pool is up would start the pool
        limit = numba.get_num_threads()
    except ValueError:
        limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    omp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return max(1, min(limit, int(omp))) if omp.isdecimal() else limit


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fta")


def share(
    kernel: Kernel, args: tuple[Any, ...], count: int, shares: int, threads: int | None
) -> None:
    """Run ``kernel(*args, start, stop)`` over ``range(count)``, in at most ``shares`` parts."""
    parts = min(shares, count, threads or thread_limit()) if shares > 1 else 1
    if parts <= 1:
        return kernel(*args, 0, count)
    first, *others = [(*args, count * i // parts, count * (i + 1) // parts) for i in range(parts)]
    try:
        futures = [_pool(os.getpid()).submit(kernel, *part) for part in others]
    except RuntimeError:  # pools take no work once the main thread has ended
        return kernel(*args, 0, count)
    kernel(*first)
    for future, part in zip(futures, others, strict=True):
        kernel(*part) if future.cancel() else future.result()
