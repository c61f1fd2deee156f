"""What both passes of the fused product share: its arrays, and panels of their columns."""

from collections.abc import Iterator
from typing import NamedTuple

from ..activation.chunks import TableInMemory
from ..activation.windows import Inputs
from ..language import simd
from ..language.flow import Span, Variable, blocks, first_that_holds, loop
from ..language.memory import Memory
from ..language.simd import Lanes, Operand
from ..runtime.jit import Reals

MOST_EXAMPLES = 512  # in a block

Row = list[Lanes]  # a panel's part of a row, a vector to a register


class Product(NamedTuple):
    """z is ``(members, batch, features)``, and the weight ``(members, features·k, outputs)``."""

    z: Reals
    direction: Reals  # like z, for a kernel that is directed
    weight: Reals
    table: TableInMemory
    width: Lanes  # of a window of tiles
    batch: Lanes
    features: Lanes
    outputs: Lanes
    block_examples: Lanes
    block_features: Lanes  # whose weights are used at a time, so that they stay in a cache

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.z, self.direction, self.table, self.width)

    def inputs_of(self, member: Lanes, example: Lanes, features: Span) -> Span:
        """The places in z of some features of one example."""
        row = member * self.batch + example
        return Span(row * self.features + features.start, features.size)

    def load(self, inputs: Span, is_directed: bool) -> tuple[Lanes, Lanes | None]:
        """Up to a vector of inputs, and their directions."""
        z = (self.z + inputs.start).load(self.z.lanes, inputs.size)
        if not is_directed:
            return z, None
        return z, (self.direction + inputs.start).load(self.z.lanes, inputs.size)

    def weights_of(self, member: Lanes, feature: Lanes, like_weight: Memory) -> "Matrix":
        """The rows from this feature's on, in the weight or in its gradient."""
        row = (member * self.features + feature) * self.table.k
        return Matrix(like_weight, self.outputs).part(row, 0)

    def examples_of(self, member: Lanes, array: Memory, columns: Lanes) -> "Matrix":
        return Matrix(array, columns).part(member * self.batch, 0)


class Matrix(NamedTuple):
    corner: Memory
    stride: Operand

    def row(self, index: Operand) -> Memory:
        return self.corner + simd.integer(index) * self.stride

    def part(self, row: Operand, column: Operand) -> "Matrix":
        return Matrix(self.row(row) + column, self.stride)


def copy_rows(source: Matrix, target: Matrix, rows: Lanes, columns: Lanes, pad: bool) -> None:
    """With ``pad``, each row of the target is followed by zeros up to a whole vector."""
    lanes = source.corner.lanes
    for row in loop(rows):
        for part in blocks(columns, lanes):
            vector = (source.row(row) + part.start).load(lanes, part.size)
            (target.row(row) + part.start).store(vector, None if pad else part.size)


class Panel(NamedTuple):
    """Some columns, few enough that a row of them fits in registers."""

    columns: Span
    vectors: int
    lanes: int  # of each vector

    def load(self, place: Memory, padded: bool = False) -> Row:
        """Lanes past the last column are 0, unless the row is ``padded`` to whole vectors."""
        return [(place + at).load(self.lanes, count) for at, count in self._parts(padded)]

    def store(self, place: Memory, row: Row, padded: bool = False) -> None:
        for (at, count), vector in zip(self._parts(padded), row, strict=True):
            (place + at).store(vector, count)

    def prefetch(self, place: Memory) -> None:
        for at in range(0, self.vectors * self.lanes, 64 // place.itemsize):
            (place + at).prefetch(level=2)

    def _parts(self, padded: bool) -> list[tuple[int, Lanes | None]]:
        *whole, last = range(0, self.vectors * self.lanes, self.lanes)
        return [(at, None) for at in whole] + [(last, None if padded else self.columns.size - last)]


def panels(columns: Operand, like: Memory, most_vectors: int) -> Iterator[Panel]:
    """Over the columns. The body is written once for each width, so no ``out`` compiles anew."""
    sizes = [like.lanes // 4, like.lanes // 2, *(like.lanes * (n + 1) for n in range(most_vectors))]
    for span in blocks(simd.integer(columns), sizes[-1]):
        for size in first_that_holds(span.size, sizes):
            yield Panel(span, max(1, size // like.lanes), min(size, like.lanes))


class RowSum:
    """A panel's row that is summed in registers."""

    def __init__(self, first: Row) -> None:
        self._vectors = [Variable(vector) for vector in first]

    def add(self, factor: Lanes, row: Row) -> None:
        for variable, vector in zip(
            self._vectors, times_plus(factor, row, self.get()), strict=True
        ):
            variable.set(vector)

    def get(self) -> Row:
        return [variable.get() for variable in self._vectors]


def times_plus(factor: Lanes, row: Row, other: Row) -> Row:
    return [simd.multiply_add(factor, a, b) for a, b in zip(row, other, strict=True)]


def add_rows(*rows: Row) -> Row:
    return [simd.total(vectors) for vectors in zip(*rows, strict=True)]


def zeros_for(panel: Panel, like: Memory) -> Row:
    return [like.zeros(panel.lanes)] * panel.vectors


def dot(a: Row, b: Row) -> Lanes:
    return simd.dot(a, b).sums(1)[0]
