"""One backend per array library. Each maps ``(…, d)`` to ``(…, d·k)`` its own fastest way."""

import sys
from typing import Any

import numpy as np

from .._arrays import WORKING, dtype_name
from .._reference import Array
from .generic import Backend
from .numpy import NUMPY


def _is(z: Any, module: str, name: str) -> bool:
    # A library that is not loaded cannot have made z.
    return module in sys.modules and isinstance(z, getattr(sys.modules[module], name, ()))


def find(z: Any) -> Backend:
    """The backend for ``z``. Lists and numbers go to NumPy."""
    if _is(z, "torch", "Tensor"):
        import fta_core._backends.torch as module  # microseconds faster than a relative import

        return module.TORCH
    if isinstance(z, np.ndarray | np.generic):
        return NUMPY
    if _is(z, "jax", "Array"):
        from .jax import JAX

        return JAX
    if _is(z, "dask.array", "Array"):
        from .dask import DASK

        return DASK
    if _is(z, "cupy", "ndarray"):
        from .cupy import CUPY

        return CUPY
    if _is(z, "tensorflow", "Tensor") or _is(z, "tensorflow", "Variable"):
        from .tensorflow import TENSORFLOW

        return TENSORFLOW
    if _is(z, "keras", "Variable"):
        return find(z.value)
    return Backend.of(z) or NUMPY


def floating(backend: Backend, z: Any, name: str = "z") -> Array:
    """``z`` as a floating-point array of the backend's library."""
    z = backend.asarray(z.value if _is(z, "keras", "Variable") else z)
    dtype = dtype_name(z)
    if dtype in WORKING:
        return z
    if dtype.startswith(("int", "uint", "bool", "longlong", "ulonglong")):
        return backend.xp.astype(z, backend.default_float(z))
    raise TypeError(f"{name} must hold real numbers of 16, 32 or 64 bits, got dtype {z.dtype}")
