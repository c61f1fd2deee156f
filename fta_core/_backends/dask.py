"""Dask arrays: each chunk goes to its own backend, lazily."""

import functools
from collections.abc import Callable

import array_api_compat.dask.array as xp
import dask.array

from .._arrays import check_shape
from .._kernels.interface import tiled_shape
from .._table import Table
from .._types import Array, Impl
from ..data import to_numpy
from .generic import Backend

BackendOf = Callable[[Array], Backend]


def _on_chunk(
    backend_of: BackendOf, table: Table, impl: Impl, z: Array, grad: Array = None
) -> Array:
    """The activation of a chunk or, given the output's gradient, the chunk's."""
    backend = backend_of(z)
    with backend.scope(z):
        z, table = backend.floating(z), backend.upload(table, z)
        if grad is None:
            return backend.forward(z, table, impl)
        grad = backend.floating(grad, "grad_output")
        check_shape("a block of grad_output", grad, tiled_shape(z.shape, table.layout))
        return backend.backward(z, grad, table, impl)


def _position_in_chunk(
    backend_of: BackendOf, impl: Impl, z: Array, edges: Array, gaps: Array | None
) -> Array:
    backend = backend_of(z)
    with backend.scope(z):
        edges, gaps = (
            x if x is None else backend.from_numpy(to_numpy(x), z) for x in (edges, gaps)
        )
        return backend.position(z, edges, gaps, impl)


def _chunked(z: Array, table: Table) -> tuple[Array, tuple[tuple[int, ...], ...]]:
    """z in chunks that start at the table's first row, and the output's chunks."""
    z = z.rechunk({z.ndim - 1: -1}) if table.layout.rows > 1 else z
    return z, (*z.chunks[:-1], tuple(d * table.layout.k for d in z.chunks[-1]))


class DaskBackend(Backend):
    def __init__(self, backend_of: BackendOf) -> None:
        self.xp, self.backend_of = xp, backend_of

    def asarray(self, z: Array) -> Array:
        meta = dask.array.utils.meta_from_array(z)
        self.backend_of(meta).asarray(meta)  # refuses now what each chunk would refuse later
        return z

    def device(self, z: Array) -> None:
        """Dask has no devices."""

    def upload(self, table: Table, z: Array) -> Table:
        return table

    def forward(self, z: Array, table: Table, impl: Impl, direction: None = None) -> Array:
        z, chunks = _chunked(z, table)
        run = functools.partial(_on_chunk, self.backend_of, table, impl)
        return dask.array.map_blocks(
            run, z, chunks=chunks, meta=dask.array.utils.meta_from_array(z)
        )

    def backward(self, z: Array, grad: Array, table: Table, impl: Impl) -> Array:
        (z, chunks), meta = _chunked(z, table), dask.array.utils.meta_from_array(z)
        run = functools.partial(_on_chunk, self.backend_of, table, impl)
        return dask.array.map_blocks(run, z, grad.rechunk(chunks), chunks=z.chunks, meta=meta)

    def position(self, z: Array, edges: Array, gaps: Array | None, impl: Impl) -> Array:
        # Each chunk has all the features, and meets all the edges, which stay lazy too.
        z, axes = z.rechunk({z.ndim - 1: -1}), tuple(range(z.ndim))
        arrays = z, axes, edges.rechunk(-1), (axes[-1], z.ndim)
        return dask.array.blockwise(
            functools.partial(_position_in_chunk, self.backend_of, impl),
            axes,
            *arrays,
            *((None, None) if gaps is None else (gaps.rechunk(-1), axes[-1:])),
            concatenate=True,
            meta=dask.array.utils.meta_from_array(z),
        )
