"""The CPU kernels for a host, or the reason why there are none. Numba loads at the first call."""

import functools

from ..._table import Layout
from ..._types import Impl, Shape
from ..interface import ActivationKernels, LinearKernels, PositionKernels
from .launch import Host


@functools.cache
def _obstacle() -> str:
    try:
        import numba
    except ImportError:
        return "Numba cannot be imported: install fta-core[fast]"
    return "NUMBA_DISABLE_JIT switches Numba off" if numba.config.DISABLE_JIT else ""


@functools.cache
def activation(host: Host) -> ActivationKernels | str:
    if _obstacle():
        return _obstacle()
    from .activation import Activation

    return Activation(host)


@functools.cache
def position(host: Host, dtype: str) -> PositionKernels | str:
    if _obstacle():
        return _obstacle()
    from .position import Position

    return Position(host, dtype)


@functools.lru_cache(maxsize=1024)
def linear(
    host: Host, layout: Layout, z: Shape, outputs: int, dtype: str, impl: Impl
) -> LinearKernels | str:
    """For inputs of shape z, and a weight of this working type."""
    if _obstacle():
        return _obstacle()
    from .linear import Linear, obstacle

    return obstacle(layout, z, outputs, dtype, impl) or Linear(host)
