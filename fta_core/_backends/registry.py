"""Find an array's backend, without importing any library that the caller has not."""

import array_api_compat
import numpy as np

from .._arrays import dtype_name
from .._types import Array
from ..data._arrays import is_instance
from .generic import Backend
from .numpy import NUMPY


def backend_of(z: Array) -> Backend:
    """Lists, numbers and tables go to NumPy."""
    if is_instance(z, "torch", "Tensor"):
        import fta_core._backends.torch.backend as module  # 1 µs faster than a relative import

        return module.TORCH
    if isinstance(z, np.ndarray | np.generic):
        return NUMPY
    if is_instance(z, "jax", "Array"):
        from .jax.backend import JAX

        return JAX
    if is_instance(z, "dask.array", "Array"):
        from .dask import DaskBackend

        return DaskBackend(backend_of)
    if is_instance(z, "cupy", "ndarray"):
        from .cupy import CUPY

        return CUPY
    if is_instance(z, "tensorflow", "Tensor") or is_instance(z, "tensorflow", "Variable"):
        from .tensorflow.backend import TENSORFLOW

        return TENSORFLOW
    if is_instance(z, "keras", "Variable"):
        return backend_of(z.value)
    if hasattr(z, "__jax_array__"):  # such as a Flax variable
        return backend_of(z.__jax_array__())
    if array_api_compat.is_array_api_obj(z):
        return Backend(array_api_compat.array_namespace(z))
    return NUMPY


def floating_beside(backend: Backend, z: Array, other: Array) -> Array:
    """z in floating point. Integers take the type of ``other`` if that is z's library's float64."""
    x = backend.floating(z)
    if x is z or backend is NUMPY or not dtype_name(z).startswith(("int", "uint")):
        return x
    is_double = backend_of(other).xp is backend.xp and dtype_name(other) == "float64"
    return backend.xp.astype(getattr(z, "value", z), backend.xp.float64) if is_double else x


def same_backend(backend: Backend, z: Array, other: Array, name: str) -> Array:
    """A further array argument in floating point. It must come from z's library."""
    if not isinstance(other, type(z)) and backend_of(other).xp is not backend.xp:
        raise TypeError(f"{name} must be the same kind of array as z, got {type(other).__name__}")
    return backend.floating(other, name)
