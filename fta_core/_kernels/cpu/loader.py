"""The CPU kernels for a host, or the reason why there are none. Numba loads at the first call."""

import functools
from typing import TYPE_CHECKING

from ..._table import Layout
from ..._types import Shape
from ..interface import DifferentiablePositionKernels, LinearKernels, Unavailable
from .runtime.launch import Host

if TYPE_CHECKING:
    from .activation.tiles import Activation


@functools.cache
def why_no_numba() -> Unavailable | None:
    try:
        import numba
    except ImportError:
        return Unavailable("Numba cannot be imported: install fta-core[fast]")
    return Unavailable("NUMBA_DISABLE_JIT switches Numba off") if numba.config.DISABLE_JIT else None


@functools.cache
def activation(host: Host) -> "Activation | Unavailable":
    if unavailable := why_no_numba():
        return unavailable
    from .activation.tiles import Activation

    return Activation(host)


@functools.cache
def position(host: Host, dtype: str) -> DifferentiablePositionKernels | Unavailable:
    if unavailable := why_no_numba():
        return unavailable
    from .activation.position import Position

    return Position(host, dtype)


@functools.lru_cache(maxsize=1024)
def linear(host: Host, layout: Layout, weight: Shape, dtype: str) -> LinearKernels | Unavailable:
    """For a weight of this shape and working type."""
    if unavailable := why_no_numba():
        return unavailable
    if 0 in weight[-2:] or dtype != layout.dtype:
        return Unavailable("the sparse product needs a weight that is not empty, of z's type")
    from .product.linear import Linear

    return Linear(host)
