"""The reference on a vector of inputs, three tiles at a time. The fused product is built on it.

With η = δ an input activates three tiles, which is one *chunk*. An input on an edge, a wider ramp
or a NaN needs more chunks, so kernels go on for as many rounds as some input needs.
"""

import math
from typing import NamedTuple

from .... import _reference
from ...._table import EDGES, ETA, INVERSE_ETA, ORIGIN, SCALE, Layout, window_start
from ..language import simd
from ..language.simd import INT32, Lanes
from ..runtime.jit import Reals


class TableInMemory(NamedTuple):
    rows: Reals
    row_count: Lanes
    k: Lanes


class ChunkForm(NamedTuple):
    """What a kernel is compiled for."""

    ramp: int
    tiles: int  # that it takes at a time
    is_directed: bool = False  # whether slopes times a direction take the place of the values

    @classmethod
    def of(cls, layout: Layout, is_directed: bool) -> "ChunkForm":
        return cls(layout.ramp, min(3, layout.width), is_directed)


class TableRows(NamedTuple):
    """The table's row for each lane, or one row for all of them."""

    edges: Lanes  # their place in the table
    eta: Lanes
    inverse_eta: Lanes
    origin: Lanes
    scale: Lanes
    high: Lanes

    @classmethod
    def of(cls, table: TableInMemory, feature: Lanes, lanes: int = 0) -> "TableRows":
        """Those of ``lanes`` features from this one on, or else of this one alone."""
        count, length = table.row_count, table.k + (EDGES + 1)
        if lanes:
            row = simd.cycle(feature, count, lanes) * length
            head, (high,) = table.rows.gather(row, EDGES), table.rows.gather(row + length - 1)
        else:
            row = feature % count * length
            head, high = [table.rows[row + n] for n in range(EDGES)], table.rows[row + length - 1]
        return cls(row + EDGES, head[ETA], head[INVERSE_ETA], head[ORIGIN], head[SCALE], high)

    def first_tile(self, z: Lanes, last: Lanes) -> Lanes:
        """Where each input's window starts, which is at tile ``last`` or before."""
        real = simd.element_of(z.value.type)
        return window_start(simd, z, self.origin, self.scale, last.to(real)).to(INT32)

    def tiles(self, left: Lanes, right: Lanes, chunk_form: ChunkForm) -> _reference.Tiles:
        return _reference.Tiles(left, right, self.high, self.eta, self.inverse_eta, chunk_form.ramp)


def values_or_tangents(z: Lanes, direction: Lanes | None, tiles: _reference.Tiles) -> Lanes:
    if direction is None:
        return _reference.values(simd, z, tiles)
    return _reference.times_slopes(simd, z, tiles, direction)


class Chunk(NamedTuple):
    """In each lane, a few tiles of one input."""

    first: Lanes  # tile
    values: list[Lanes]
    slopes: list[Lanes]
    goes_on: Lanes  # whether a later tile may be active

    @classmethod
    def of(
        cls,
        z: Lanes,
        direction: Lanes | None,
        number: Lanes,
        table_rows: TableRows,
        table: TableInMemory,
        chunk_form: ChunkForm,
    ) -> "Chunk":
        """The inputs' chunk in this round. One that would pass the last tile is moved back."""
        last = table.k - chunk_form.tiles
        wanted = table_rows.first_tile(z, last) + number * chunk_form.tiles
        first = simd.minimum(wanted, last)
        edges = table.rows.gather(first + table_rows.edges, chunk_form.tiles + 1)
        values, slopes = [], []
        for n in range(chunk_form.tiles):
            tile, is_new = table_rows.tiles(edges[n], edges[n + 1], chunk_form), first + n >= wanted
            values.append(simd.where(is_new, values_or_tangents(z, direction, tile), 0))
            slope = _reference.times_slopes(simd, z, tile, simd.ones_like(z))
            slopes.append(simd.where(is_new, slope, 0))
        the_rest = table_rows.tiles(edges[-1], simd.zeros_like(z) + math.inf, chunk_form)
        goes_on = (wanted < last) & (_reference.distance(simd, z, the_rest) <= table_rows.eta)
        return cls(first, values, slopes, goes_on)
