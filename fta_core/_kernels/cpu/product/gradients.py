"""The gradients of the fused product, an example at a time, and what its other ways share.

Threads divide the features, so no sum is shared, and no result depends on the threads.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..activation.chunks import Chunk, ChunkForm, TableInMemory, TableRows
from ..language import simd
from ..language.flow import Span, Variable, as_long_as, blocks, loop, row_parts, when
from ..language.memory import VECTOR, Memory
from ..language.simd import INT32, Lanes
from ..runtime.jit import Reals
from .panels import Matrix, Panel, Product, Row, dot, panels, times_plus, zeros_for

VECTORS = VECTOR // 16  # in a row of a panel. Five rows must fit in the registers.


class Backward(NamedTuple):
    product: Product
    grad: Reals
    dz: Reals
    dw: Reals
    db: Reals
    bias_rows: Lanes  # of the incoming gradient, or −1 if the bias needs no gradient


class Stored(NamedTuple):
    """Chunks on the stack, from where their numbers are read one at a time."""

    first: Memory
    values: list[Memory]
    slopes: list[Memory]

    @classmethod
    def empty(cls, like: Memory, chunk_form: ChunkForm, count: int) -> "Stored":
        reals = [Memory.on_stack(like.element, count) for _ in range(2 * chunk_form.tiles)]
        return cls(
            Memory.on_stack(INT32, count), reals[: chunk_form.tiles], reals[chunk_form.tiles :]
        )

    def put(self, at: Lanes | int, chunk: Chunk) -> None:
        vectors = chunk.first, *chunk.values, *chunk.slopes
        for memory, vector in zip((self.first, *self.values, *self.slopes), vectors, strict=True):
            (memory + at).store(vector)


def sum_bias(job: Backward, items: Span) -> None:
    lanes, grad = job.grad.lanes, Matrix(job.grad, job.product.outputs)
    with when((items.start == 0) & (job.bias_rows >= 0)):
        for columns in blocks(job.product.outputs, lanes):
            total = Variable(job.grad.zeros(lanes))
            for example in loop(job.bias_rows):
                total.add((grad.row(example) + columns.start).load(lanes, columns.size))
            (job.db + columns.start).store(total.get(), columns.size)


def slope_of_output(slopes: list[Lanes], weights: Matrix, panel: Panel) -> Row:
    """The outputs' slope in an input. A flat tile adds nothing, even if its weights are NaN."""
    total = zeros_for(panel, weights.corner)
    for n, slope in enumerate(slopes):
        row = [simd.where(slope != 0, vector, 0) for vector in panel.load(weights.row(n))]
        total = times_plus(slope, row, total)
    return total


def any_of(numbers: list[Lanes]) -> Lanes:
    """Whether any is not 0."""
    first, *others = numbers
    return (first != 0) | any_of(others) if others else first != 0


class Visit(NamedTuple):
    """One example, at a vector of features."""

    features: Lanes  # how many there are
    grad: Memory  # the example's row
    weights: Matrix
    dw: Matrix | None


def pull_back(job: Backward, items: Span, chunk_form: ChunkForm, wants_dw: bool) -> None:
    """For small batches. An item is one feature of one member."""
    product, table, lanes = job.product, job.product.table, job.dz.lanes
    stored, sums = Stored.empty(job.dz, chunk_form, lanes), Memory.on_stack(job.dz.element, lanes)
    sum_bias(job, items)
    for member, features in row_parts(items, product.features, product.block_features):
        weights, dw = (
            product.weights_of(member, features.start, x) for x in (product.weight, job.dw)
        )
        table_rows = TableRows.of(table, features.start, lanes)
        if wants_dw:
            dw.corner.clear(features.size * table.k * product.outputs)
        for example in loop(product.batch):
            grad = product.examples_of(member, job.grad, product.outputs).row(example)
            visit = Visit(features.size, grad, weights, dw if wants_dw else None)
            at, dz = product.inputs_of(member, example, features), Variable(sums.zeros(lanes))
            for chunk, is_live in _rounds(
                product.z + at.start, at.size, table_rows, table, chunk_form
            ):
                rows = chunk.first + simd.arange(lanes) * table.k
                stored.put(0, chunk._replace(first=simd.where(is_live, rows + 1, 0)))
                sums.store(sums.zeros(lanes))
                _add_example(stored, visit, sums)
                dz.add(simd.where(any_of(chunk.slopes), sums.load(lanes), 0))
            (job.dz + at.start).store(dz.get(), at.size)


def _rounds(
    inputs: Memory, count: Lanes, table_rows: TableRows, table: TableInMemory, chunk_form: ChunkForm
) -> Iterator[tuple[Chunk, Lanes]]:
    """Over the chunks of up to a vector of inputs, each with the lanes that take part in it."""
    z, number = inputs.load(inputs.lanes, count), Variable(0)
    is_live = Variable(simd.arange(inputs.lanes) < count)
    for _ in as_long_as(lambda: is_live.get().any()):
        chunk = Chunk.of(z, number.get(), table_rows, table, chunk_form)
        yield chunk, is_live.get()
        is_live.set(is_live.get() & chunk.goes_on)
        number.add(1)


def _add_example(stored: Stored, visit: Visit, sums: Memory) -> None:
    """``stored.first`` is one more than each feature's row of the weight, or 0 if it has none."""
    features, grad, weights, dw = visit
    for panel in panels(weights.stride, grad, VECTORS):
        incoming = panel.load(grad + panel.columns.start)
        for feature in loop(features):
            corner = stored.first[feature] - 1, panel.columns.start
            with when(corner[0] >= 0):
                slopes = [slope[feature] for slope in stored.slopes]
                outputs_slope = slope_of_output(slopes, weights.part(*corner), panel)
                sums[feature] += dot(outputs_slope, incoming)
                if dw is not None:
                    places = [dw.part(*corner).row(n) for n in range(len(slopes))]
                    rows = [panel.load(place) for place in places]  # before any store overlaps one
                    for place, row, value in zip(places, rows, stored.values, strict=True):
                        panel.store(place, times_plus(value[feature], incoming, row))
