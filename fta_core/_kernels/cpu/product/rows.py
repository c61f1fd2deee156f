"""The weight's gradient in the rows of active tiles alone: find those rows, then fill them."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from .... import _reference
from ...._table import Layout, Table
from ...._tiling import MAX_TILES
from ...._types import Array, Shape
from ...interface import Rows
from ..activation.chunks import ChunkForm, TableRows
from ..activation.windows import Inputs, describe
from ..language import simd
from ..language.flow import Span, Variable, loop, when
from ..language.memory import Memory
from ..language.simd import INT32, Lanes
from ..runtime.jit import Integers, Reals, compiled
from ..runtime.launch import Host, Plan, Work
from .panels import panels, times_plus


class Search(NamedTuple):
    inputs: Inputs
    batch: Lanes
    features: Lanes
    indices: Integers
    room: Lanes  # in the indices


class Finding(NamedTuple):
    search: Search
    starts: Integers  # of each feature in the indices, and then their count


def _active_tiles(
    search: Search, feature: Lanes, chunk_form: ChunkForm
) -> Iterator[tuple[Lanes, ...]]:
    """Over a feature's tiles that are not 0: the example, the tile and its value."""
    (z, _, table, width), table_rows = search.inputs, TableRows.of(search.inputs.table, feature)
    edges = table.rows + table_rows.edges
    for example in loop(search.batch):
        x = z[example * search.features + feature]
        first = table_rows.first_tile(x, table.k - width).to(simd.INT64)
        for tile in loop(Span(first, simd.where(simd.isnan(x), table.k, width))):
            value = _reference.values(
                simd, x, table_rows.tiles(edges[tile], edges[tile + 1], chunk_form)
            )
            with when(value != 0):
                yield example, tile, value


def find_rows(job: Finding, items: Span, chunk_form: ChunkForm) -> None:
    """It counts on past the room that there is, so that the caller can try again with enough."""
    search, k, count = job.search, job.search.inputs.table.k, Variable(0)
    is_active = Memory.on_stack(INT32, MAX_TILES)
    is_active.clear(k)
    for feature in loop(search.features):
        job.starts[feature], lowest, end = count.get(), Variable(k), Variable(0)
        for _, tile, _ in _active_tiles(search, feature, chunk_form):
            is_active[tile] = 1
            lowest.set(simd.minimum(lowest.get(), tile))
            end.set(simd.where(tile < end.get(), end.get(), tile + 1))
        for tile in loop(Span(lowest.get(), end.get() - lowest.get())):
            with when(count.get() < search.room):
                search.indices[count.get()] = feature * k + tile
            count.add(is_active[tile])
            is_active[tile] = 0
    job.starts[search.features] = count.get()


class Filling(NamedTuple):
    finding: Finding
    grad: Reals
    values: Reals
    outputs: Lanes


def fill_rows(job: Filling, items: Span, chunk_form: ChunkForm) -> None:
    (search, starts), outputs = job.finding, job.outputs
    k, places = search.inputs.table.k, Memory.on_stack(INT32, MAX_TILES)
    # Clear all these rows first. One feature at a time, each would wait for another core's cache.
    first, end = starts[items.start], starts[items.stop]
    (job.values + first * outputs).clear((end - first) * outputs)
    for feature in loop(items):
        rows = Span(starts[feature], starts[feature + 1] - starts[feature])
        own = job.values + rows.start * outputs
        for n in loop(rows.size):
            places[search.indices[rows.start + n] - feature * k] = n
        for example, tile, value in _active_tiles(search, feature, chunk_form):
            with when(places[tile] < rows.size):  # as it is, unless another thread has changed z
                for panel in panels(outputs, own, most_vectors=4):
                    incoming = panel.load(job.grad + (example * outputs + panel.columns.start))
                    place = own + (places[tile] * outputs + panel.columns.start)
                    panel.store(place, times_plus(value, incoming, panel.load(place)))


@functools.lru_cache(maxsize=1024)
def _plan(z: Shape, layout: Layout, room: int, outputs: int | None = None) -> Plan:
    """That of `find_rows`, or given the number of outputs, that of `fill_rows`."""
    if layout.k > MAX_TILES:
        raise ValueError(f"a table has at most {MAX_TILES:,} tiles, got {layout.k:,}")
    _, inputs, numbers = describe(z, layout, layout.width)
    numbers |= {"batch": math.prod(z[:-1]), "features": z[-1], "room": room}
    found: dict[str, Shape] = {"indices": (room,), "starts": (z[-1] + 1,)}
    kernel = compiled(
        find_rows if outputs is None else fill_rows, layout.dtype, ChunkForm(layout.ramp, 1)
    )
    if outputs is None:
        return Plan(kernel, inputs, found, Work(items=1, nanoseconds=0), numbers)
    inputs |= found | {"grad": (*z[:-1], outputs)}
    work = Work(z[-1], math.prod(z) * layout.width * (2 + outputs / 16))
    return Plan(kernel, inputs, {"values": (room, outputs)}, work, numbers | {"outputs": outputs})


def gradient_rows(
    host: Host, z: Array, grad: Array, table: Table, outputs: int, dense: Array
) -> Rows:
    """The values are taken from the ``dense`` gradient if there is one."""
    rows, layout = table
    room, count = -1, min(z.shape[-1] * layout.k, math.prod(z.shape) * layout.width)
    while count > room:  # only a NaN, which fills every tile, can make it go round again
        room = count
        found = host.run(_plan(z.shape, layout, room), z=z, rows=rows)
        count = int(found["starts"][-1])
    found["indices"] = found["indices"][:count]
    if dense is not None:
        return Rows(found["indices"], dense[found["indices"]])
    filled = host.run(_plan(z.shape, layout, count, outputs), z=z, grad=grad, rows=rows, **found)
    return Rows(found["indices"], filled["values"])
