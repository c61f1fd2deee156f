"""Dask arrays: each chunk goes to its own backend, lazily."""

from typing import Any

import array_api_compat.dask.array as xp
import dask.array

from .._arrays import working
from .._reference import Array
from .._table import build
from . import find
from .generic import Backend, Impl


def _on_chunk(z: Array, *others: Array, method: str, key: str, impl: Impl) -> Array:
    backend = find(z)
    with backend.scope(z):
        return getattr(backend, method)(z, *others, key, impl)


def _chunked(z: Array, key: str) -> tuple[Array, Any]:
    """z in chunks that start at the table's first row, and the output's chunks."""
    table = build(key, working(z))
    z = z.rechunk({z.ndim - 1: -1}) if len(table.rows) > 1 else z
    return z, (*z.chunks[:-1], tuple(d * table.k for d in z.chunks[-1]))


class DaskBackend(Backend):
    def device(self, z: Array) -> None:
        """Dask has no devices."""

    def forward(self, z: Array, key: str, impl: Impl) -> Array:
        z, chunks = _chunked(z, key)
        options = {"method": "forward", "key": key, "impl": impl}
        return dask.array.map_blocks(_on_chunk, z, chunks=chunks, meta=z._meta, **options)

    def backward(self, z: Array, grad: Array, key: str, impl: Impl) -> Array:
        z, chunks = _chunked(z, key)
        options = {"method": "backward", "key": key, "impl": impl, "meta": z._meta}
        return dask.array.map_blocks(_on_chunk, z, grad.rechunk(chunks), chunks=z.chunks, **options)


DASK = DaskBackend(xp)
