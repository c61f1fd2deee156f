"""What a set of kernels offers. Each checks its arrays before it takes their addresses."""

from typing import NamedTuple, Protocol

import numpy as np

from .. import _plain
from .._table import EDGES, Layout, Table
from .._types import Array, Shape
from ..data import to_numpy


class Unavailable(NamedTuple):
    """No kernel can serve this call."""

    reason: str  # it completes "impl='kernel' was asked for, but …"


class Wanted(NamedTuple):
    """The gradients to compute."""

    z: bool = True
    weight: bool = True
    sparse: bool = False  # whether the weight's is `Rows`


class Rows(NamedTuple):
    """Some rows of a matrix that is 0 elsewhere: ``dense[indices] = values``. The indices rise."""

    indices: Array
    values: Array


class Gradients(NamedTuple):
    z: Array
    weight: Array | Rows | None


class Positions(NamedTuple):
    out: Array
    widths: Array | None  # of the tile that holds each input, or 0; the slope is their inverse


class PositionKernels(Protocol):
    def forward(
        self, z: Array, edges: Array, gaps: Array | None, wants_widths: bool
    ) -> Positions: ...


class DifferentiablePositionKernels(PositionKernels, Protocol):
    def backward(self, grad: Array, widths: Array) -> Array: ...


class ActivationKernels(Protocol):
    def forward(self, z: Array, table: Table) -> Array: ...
    def backward(self, z: Array, grad: Array, table: Table) -> Array: ...


class SparseKernels(Protocol):
    def sparse(self, z: Array, table: Table) -> tuple[Array, Array]: ...


class LinearKernels(Protocol):
    """Given a direction, the slopes times it take the place of the tiles' values."""

    def forward(
        self, z: Array, weight: Array, bias: Array, table: Table, direction: Array = None
    ) -> Array: ...
    def backward(
        self, z: Array, weight: Array, grad: Array, table: Table, wanted: Wanted,
        direction: Array = None,
    ) -> Gradients: ...  # fmt: skip


def table_shape(z: Shape, layout: Layout) -> Shape:
    """The shape that the table must have. Raises unless its layout can serve inputs of shape z."""
    if not (z and layout.rows and z[-1] % layout.rows == 0 and 1 <= layout.width <= layout.k):
        raise ValueError(f"z of shape {tuple(z)} does not fit a table of {layout}")
    if layout.rows * (EDGES + layout.k + 1) >= 2**31:
        raise ValueError(f"a table of {layout} is too large for 32-bit offsets")
    return layout.rows, EDGES + layout.k + 1


def tiled_shape(z: Shape, layout: Layout) -> Shape:
    return *z[:-1], z[-1] * layout.k


def bad_edges(edges: Array) -> ValueError:
    """The error for edges of which some are out of order."""
    edges = to_numpy(edges)
    with np.errstate(over="ignore", invalid="ignore"):
        feature = _plain.are_in_order(np, edges).argmin()
    found = np.array2string(edges[feature], threshold=24)
    hint = ". A layer's edges are NaN until it is adapted." * bool(np.isnan(edges).all())
    return ValueError(
        f"edges must be finite and must not fall, but feature {feature} has {found}{hint}"
    )
