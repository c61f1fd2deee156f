"""The reference on each input's window of tiles, with the windows of a few inputs in one vector."""

from collections.abc import Iterator
from typing import NamedTuple

from .... import _reference
from ...._table import EDGES, ETA, INVERSE_ETA, Layout
from ...._types import Shape
from ...interface import table_shape
from ..language import simd
from ..language.flow import Span, Variable, blocks, loop, when
from ..language.memory import Memory
from ..language.simd import INT32, Lanes
from ..runtime.jit import Reals
from .chunks import TableInMemory, TableRows, values_or_tangents

BLOCK = 256  # inputs whose windows are located at a time
MOST_TILES = 4  # of one input in a vector: with η = δ, its whole window


class Inputs(NamedTuple):
    z: Reals
    direction: Reals  # like z, for a kernel that is directed
    table: TableInMemory
    width: Lanes  # of a window


class Form(NamedTuple):
    """What a kernel is compiled for."""

    ramp: int
    tiles: int  # of a window that are taken at a time
    is_one_step: bool  # whether that is all of them
    is_shared: bool  # whether the table has one row
    is_whole: bool  # whether a window has every tile, so that none needs locating
    is_directed: bool  # whether slopes times a direction take the place of the values


def padded_width(layout: Layout) -> int:
    """The window's width, or more: a whole vector is faster than a part of one."""
    return min(layout.k, max(layout.width, MOST_TILES))


def describe(
    z: Shape, layout: Layout, width: int, is_directed: bool = False
) -> tuple[Form, dict[str, Shape], dict[str, int]]:
    """For a plan: the form, and the shapes and the numbers of `Inputs`."""
    tiles = min(width, MOST_TILES)
    form = Form(
        layout.ramp, tiles, tiles == width, layout.rows == 1, tiles == layout.k, is_directed
    )
    shapes = {"z": tuple(z), "rows": table_shape(z, layout)}
    shapes |= {"direction": tuple(z)} if is_directed else {}
    return form, shapes, {"row_count": layout.rows, "k": layout.k, "width": width}


class Step(NamedTuple):
    """A few tiles of each input of a pack, input after input."""

    z: Lanes
    direction: Lanes | None
    tiles: _reference.Tiles
    offset: Lanes  # of those tiles in the windows
    is_new: Lanes  # by lane: the last step goes over some tiles again, so as not to pass the end

    def values(self) -> Lanes:
        return values_or_tangents(self.z, self.direction, self.tiles)

    def parts(self, vector: Lanes, pack: "Pack") -> list[Lanes]:
        """Each input's share of a vector."""
        size = vector.size // len(pack.firsts)
        return [vector.pick(range(start, start + size)) for start in range(0, vector.size, size)]


class Pack(NamedTuple):
    """A few consecutive inputs."""

    start: Lanes
    z: Lanes
    firsts: list[Lanes]  # the tile at which each one's window starts
    rows: list[Memory]  # of the table

    def steps(self, inputs: Inputs, form: Form) -> Iterator[Step]:
        def join(places: list[Memory]) -> Lanes:
            return simd.join([place.load(form.tiles) for place in places])

        def column(at: Lanes | int) -> Lanes:
            if form.is_shared:
                return self.rows[0][at]
            return simd.join([(row + at).load(1).repeat(form.tiles) for row in self.rows])

        settings = column(inputs.table.k + EDGES), column(ETA), column(INVERSE_ETA), form.ramp
        direction = None
        if form.is_directed:
            direction = (inputs.direction + self.start).load(self.z.size).repeat(form.tiles)
        lanes = simd.join([simd.arange(form.tiles)] * len(self.rows))
        for wanted in [simd.integer(0)] if form.is_one_step else loop(inputs.width, form.tiles):
            offset = wanted if form.is_one_step else simd.minimum(wanted, inputs.width - form.tiles)
            edges = [
                row + (j + offset + EDGES) for row, j in zip(self.rows, self.firsts, strict=True)
            ]
            tiles = _reference.Tiles(join(edges), join([place + 1 for place in edges]), *settings)
            yield Step(
                self.z.repeat(form.tiles), direction, tiles, offset, lanes + offset >= wanted
            )


def packs(inputs: Inputs, block: Span, form: Form) -> Iterator[Pack]:
    """Over a block of inputs. They are located first, so that no load waits for its address."""
    z, table, lanes = inputs.z + block.start, inputs.table, inputs.z.lanes
    firsts, rows = Memory.on_stack(INT32, BLOCK), Memory.on_stack(INT32, BLOCK)
    shared = TableRows.of(table, simd.integer(0))
    for part in blocks(block.size, lanes):
        table_rows = (
            shared if form.is_shared else TableRows.of(table, block.start + part.start, lanes)
        )
        if not form.is_whole:
            vector = (z + part.start).load(lanes, part.size)
            (firsts + part.start).store(table_rows.first_tile(vector, table.k - inputs.width))
        if not form.is_shared:
            (rows + part.start).store(table_rows.edges - EDGES)

    most = lanes // MOST_TILES
    left_over = block.size % most
    whole = Span(simd.integer(0), block.size - left_over)
    for size, span in (most, whole), (1, Span(whole.stop, left_over)):
        for n in loop(span, size):
            places = [n + step for step in range(size)]
            own = [table.rows + (0 if form.is_shared else rows[at]) for at in places]
            starts = [simd.integer(0) if form.is_whole else firsts[at] for at in places]
            yield Pack(block.start + n, (z + n).load(size), starts, own)


def each_nan(z: Memory, inputs: Span, form: Form) -> Iterator[Lanes]:
    """Over the places of those inputs that are NaN. A NaN has values outside its window."""
    for some in () if form.is_directed else blocks(inputs, z.lanes):  # it has no slope anywhere
        with when(simd.isnan((z + some.start).load(z.lanes, some.size)).any()):
            for index in loop(some):
                with when(simd.isnan(z[index])):
                    yield index


def first_columns(pack: Pack, feature: Variable, features: Lanes, k: Lanes) -> list[Lanes]:
    """The output column at which each window starts. ``feature`` moves on past the pack."""
    columns = []
    for first in pack.firsts:
        columns.append(feature.get() * k + first)
        feature.set(simd.where(feature.get() + 1 < features, feature.get() + 1, 0))
    return columns
