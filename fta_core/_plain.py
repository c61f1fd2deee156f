"""The reference on whole arrays, in a library's own operations."""

import math

from . import _reference
from ._arrays import as_matrix, cast, shape
from ._branches import is_exported, positive_part
from ._table import Table, all_tiles
from ._types import Array, Namespace

_ARRAYS_OF_TILES = "left", "right", "high", "eta", "inverse_eta"


def forward(xp: Namespace, z: Array, table: Table) -> Array:
    """``(…, d)`` → ``(…, d·k)``, computed in the table's type and rounded once to z's."""
    tiles = all_tiles(table)
    if is_exported(xp):
        x = _with_few_axes(xp, cast(xp, z, table.rows.dtype))
        arrays = {name: _tiles_first(xp, getattr(tiles, name), x) for name in _ARRAYS_OF_TILES}
        out = _reference.values(xp, x, tiles._replace(**arrays))
        out = xp.permute_dims(out, (*range(1, out.ndim), 0))
    else:
        out = _reference.values(xp, by_row(xp, z, table, 1), tiles)
    return like_input(xp, out, z, table.layout.k)


def backward(xp: Namespace, z: Array, grad: Array, table: Table) -> Array:
    """The gradient of ``z``, from that of the output."""
    factor = by_row(xp, grad, table, table.layout.k)
    terms = _reference.times_slopes(xp, by_row(xp, z, table, 1), all_tiles(table), factor)
    return like_input(xp, xp.sum(terms, axis=-1), z, 1)


def tangent(xp: Namespace, z: Array, direction: Array, table: Table) -> Array:
    """The change of the output as ``z`` moves along ``direction``."""
    factor = by_row(xp, direction, table, 1)
    terms = _reference.times_slopes(xp, by_row(xp, z, table, 1), all_tiles(table), factor)
    return like_input(xp, terms, z, table.layout.k)


def position(xp: Namespace, z: Array, edges: Array, gaps: Array | None, features: Array) -> Array:
    """``features`` counts from 0 to d − 1. One whose edges are out of order gives NaN."""
    x, (edges, gaps) = _with_few_axes(xp, z), with_faults_as_nan(xp, edges, gaps)
    if is_exported(xp):  # on a GPU, TensorFlow would sum integers on the host
        cell = xp.sum(xp.astype(_tiles_first(xp, edges, x) <= x, z.dtype), axis=0)
    else:
        cell = xp.sum(xp.astype(edges <= x[..., None], xp.int32), axis=-1, dtype=xp.int32)
    # The cells are the tiles, and an empty one at each end for the inputs that lie beyond it.
    ends = xp.concat([edges[:, :1], edges, edges[:, -1:]], axis=1)
    lefts, widths = ends[:, :-1], _reference.divisor(xp, ends[:, 1:] - ends[:, :-1])
    places = features * lefts.shape[1] + xp.astype(cell, features.dtype)
    left, width = (look_up(xp, each, places) for each in (lefts, widths))
    passed = positive_part(xp, cast(xp, cell, z.dtype) - 1.0)
    out = _reference.position(xp, x, passed, left, width, edges[:, -1], gaps)
    return out if x is z else xp.reshape(out, shape(xp, z))


def look_up(xp: Namespace, numbers: Array, places: Array) -> Array:
    """By their places in the flattened array. A quantiser would round the table of a ``take``."""
    flat = xp.reshape(numbers, (-1,))
    if not hasattr(xp, "gather"):  # as torch and TensorFlow have
        return xp.take_along_axis(flat[*[None] * (places.ndim - 1), :], places, axis=-1)
    return xp.reshape(xp.gather(flat, 0, xp.reshape(places, (-1,))), shape(xp, places))


def with_faults_as_nan(xp: Namespace, edges: Array, gaps: Array | None) -> tuple[Array, Array]:
    """Edges and gaps that give NaN for every input of a feature whose edges are out of order."""
    is_sound, gaps = are_in_order(xp, edges), xp.zeros_like(edges[:, 0]) if gaps is None else gaps
    return xp.where(is_sound[:, None], edges, math.nan), xp.where(is_sound, gaps, 0.0)


def are_in_order(xp: Namespace, edges: Array) -> Array:
    """For each feature, whether its edges are finite and never fall."""
    return xp.all(_reference.are_in_order(edges[:, :-1], edges[:, 1:]), axis=-1)


def _with_few_axes(xp: Namespace, z: Array) -> Array:
    """TFLite can broadcast only a few. Elsewhere the leading axes stay, as they may be sharded."""
    return as_matrix(xp, z) if hasattr(xp, "runtime_shape") else z


def _tiles_first(xp: Namespace, rows: Array, z: Array) -> Array:
    """``(rows, k)`` → ``(k, 1, …, d)``, so that a runtime's inner loops run along z."""
    count, k = rows.shape
    if count not in (1, z.shape[-1]):  # the features take the rows in turn
        rows = xp.reshape(xp.broadcast_to(rows, (shape(xp, z)[-1] // count, count, k)), (-1, k))
    return xp.reshape(xp.matrix_transpose(rows), (k, *[1] * (z.ndim - 1), shape(xp, rows)[0]))


def by_row(xp: Namespace, x: Array, table: Table, last: int) -> Array:
    """``(…, rows, last)`` in the table's type. The leading axes stay, as they may be sharded."""
    x, rows = cast(xp, x, table.rows.dtype), table.layout.rows
    if hasattr(xp, "runtime_shape"):  # in TensorFlow they go: TFLite can broadcast only a few
        return xp.reshape(x, (-1, rows, last))
    return xp.reshape(x, (*x.shape[:-1], x.shape[-1] // (rows * last), rows, last))


def like_input(xp: Namespace, x: Array, z: Array, per_input: int) -> Array:
    """Back to z's type and leading shape."""
    *batch, d = shape(xp, z)
    return xp.reshape(cast(xp, x, z.dtype), (*batch, d * per_input))
