"""The activation along an axis that is not the last, as for the channels of an image.

Each feature has a plane of inputs, and each of its tiles a plane of outputs. A vector of inputs
meets one tile at a time, so nothing is transposed.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from .... import _reference
from ...._table import Layout
from ...._types import Shape
from ...interface import table_shape
from ..language import simd
from ..language.flow import Span, blocks, loop
from ..language.simd import Lanes
from ..runtime.jit import Reals, compiled
from ..runtime.launch import Plan, Work
from .chunks import ChunkForm, TableInMemory, TableRows

AHEAD = 512  # incoming gradients to prefetch, which makes a large pass up to three times as fast


class Planes(NamedTuple):
    z: Reals
    tiles: Reals  # the output, or its gradient
    dz: Reals
    table: TableInMemory
    size: Lanes  # of a plane


def _each_tile(
    job: Planes, plane: Lanes, chunk_form: ChunkForm
) -> Iterator[tuple[_reference.Tiles, Lanes]]:
    """Over a plane's tiles, each with the place of its own plane."""
    table_rows = TableRows.of(job.table, plane)
    edges = job.table.rows + table_rows.edges
    for tile in loop(job.table.k):
        place = (plane * job.table.k + tile) * job.size
        yield table_rows.tiles(edges[tile], edges[tile + 1], chunk_form), place


def activate_planes(job: Planes, items: Span, chunk_form: ChunkForm) -> None:
    for plane in loop(items):
        for tile, place in _each_tile(job, plane, chunk_form):
            for part in blocks(job.size, job.z.lanes):
                z = (job.z + (plane * job.size + part.start)).load(job.z.lanes, part.size)
                values = _reference.values(simd, z, tile)
                (job.tiles + (place + part.start)).store(values, part.size)


def differentiate_planes(job: Planes, items: Span, chunk_form: ChunkForm) -> None:
    for plane in loop(items):
        inputs, sums = job.z + plane * job.size, job.dz + plane * job.size
        sums.clear(job.size)
        for tile, place in _each_tile(job, plane, chunk_form):
            for part in blocks(job.size, job.z.lanes):
                arrays = inputs, job.tiles + place, sums
                z, grad, total = ((x + part.start).load(x.lanes, part.size) for x in arrays)
                (job.tiles + (place + part.start + AHEAD)).prefetch(level=1)
                total += _reference.times_slopes(simd, z, tile, grad)
                (sums + part.start).store(total, part.size)


@functools.lru_cache(maxsize=1024)
def plan_planes(z: Shape, axis: int, layout: Layout, backward: bool) -> Plan:
    through_axis, plane = tuple(z[: axis + 1]), tuple(z[axis + 1 :])
    inputs = {"z": tuple(z), "rows": table_shape(through_axis, layout)}
    tiles = {"tiles": (*z[:axis], z[axis] * layout.k, *plane)}
    numbers = {"row_count": layout.rows, "k": layout.k, "size": math.prod(plane)}
    work = Work(math.prod(through_axis), math.prod(z) * layout.k / 4, turns=8)
    kernel = differentiate_planes if backward else activate_planes
    arrays = (inputs | tiles, {"dz": tuple(z)}) if backward else (inputs, tiles)
    return Plan(compiled(kernel, layout.dtype, ChunkForm(layout.ramp, 1)), *arrays, work, numbers)
