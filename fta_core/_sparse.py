"""The activation as indices and values."""

from typing import Any

from . import _reference
from ._api import prepare
from ._arrays import cast, repeat, shape
from ._backends import find
from ._backends.generic import Backend, by_row, like_input
from ._reference import Array, Tiles
from ._table import EDGES, ORIGIN, SCALE, Table, Tilings, specify, window_start


def fta_sparse(z: Any, tiling: Tilings) -> tuple[Array, Array]:
    """``fta(z, tiling)`` as column indices and values, each ``(…, d·tiling.max_active)``.

    Indices rise strictly along the last axis, and every column left out is 0. Some values are 0
    too. A NaN input makes its own values NaN, where `fta` has NaN in all k tiles.

    >>> from fta_core import Tiling
    >>> fta_sparse([0.35], Tiling(0, 1, tiles=10))
    (array([2, 3, 4, 5]), array([0.95, 1.  , 0.95, 0.  ]))
    """
    spec = specify(tiling)
    with find(z).scope(z):
        backend, z, inputs, _ = prepare(z, spec, -1, "auto")
        xp, table = backend.xp, backend.table(spec.key, z)
        inputs = repeat(xp, inputs, spec.copies)
        x = by_row(xp, inputs, table, 1)
        j, tiles = windows(backend, x, table)
        values = like_input(xp, _reference.values(xp, x, tiles), inputs, table.width)
        starts = backend.arange(values.shape[-1], z) // table.width * spec.k
        return xp.reshape(j, shape(xp, values)) + starts, cast(xp, values, z.dtype)


def windows(backend: Backend, x: Array, table: Table) -> tuple[Array, Tiles]:
    """The numbers of the tiles in each input's window, and those tiles. x is ``(n, rows, 1)``."""
    xp, rows = backend.xp, table.rows
    origin, scale = rows[:, ORIGIN : ORIGIN + 1], rows[:, SCALE : SCALE + 1]
    first = window_start(xp, x, origin, scale, xp.ones_like(origin) * (table.k - table.width))
    j = backend.arange(table.width, x)
    j = j + xp.astype(first, j.dtype)
    at = xp.reshape(backend.arange(rows.shape[0], x), (-1, 1)) * rows.shape[1] + EDGES + j
    flat, at = xp.reshape(rows, (-1,)), xp.reshape(at, (-1,))
    left, right = (xp.reshape(xp.take(flat, at + side), shape(xp, j)) for side in (0, 1))
    return j, table.tiles()._replace(left=left, right=right)
