"""The gradients of the fused product, an example at a time, and what its other ways share.

Threads divide the features, so no sum is shared, and no result depends on the threads.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...interface import Wanted
from ..activation.chunks import Chunk, ChunkForm, TableRows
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
    partial_dw: Reals  # if the batch has several runs
    run: Lanes  # examples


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


def runs(
    job: Backward, member: Lanes, features: Span, wanted: Wanted
) -> Iterator[tuple[Span, Matrix]]:
    """Over runs of examples, each with the rows to clear and then sum its part of dw in.

    One running sum over a long batch would round away its later terms, so each run has its own.
    """
    product, lanes = job.product, job.dw.lanes
    dw, partial = (product.weights_of(member, features.start, x) for x in (job.dw, job.partial_dw))
    for start in loop(product.batch + (product.batch == 0), job.run):  # no examples is one run
        is_first = start == 0
        corner = simd.where(is_first, dw.corner.address(), partial.corner.address())
        own = Matrix(Memory.at(corner, job.dw.element), dw.stride)
        yield Span(start, simd.minimum(product.batch - start, job.run)), own
        if wanted.weight:
            with when(~is_first):
                for part in blocks(features.size * product.table.k * product.outputs, lanes):
                    pair = [(x.corner + part.start).load(lanes, part.size) for x in (dw, partial)]
                    (dw.corner + part.start).store(simd.total(pair), part.size)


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
    dw: Matrix


def pull_back(job: Backward, items: Span, chunk_form: ChunkForm, wanted: Wanted) -> None:
    """For small batches. An item is one feature of one member."""
    product, table, lanes = job.product, job.product.table, job.dz.lanes
    stored, sums = Stored.empty(job.dz, chunk_form, lanes), Memory.on_stack(job.dz.element, lanes)
    for member, features in row_parts(items, product.features, product.block_features):
        weights = product.weights_of(member, features.start, product.weight)
        table_rows = TableRows.of(table, features.start, lanes)
        for examples, dw in runs(job, member, features, wanted):
            if wanted.weight:
                dw.corner.clear(features.size * table.k * product.outputs)
            for example in loop(examples):
                grad = product.examples_of(member, job.grad, product.outputs).row(example)
                at, dz = product.inputs_of(member, example, features), Variable(sums.zeros(lanes))
                for chunk, is_live in _rounds(product, at, table_rows, chunk_form):
                    rows = chunk.first + simd.arange(lanes) * table.k
                    stored.put(0, chunk._replace(first=simd.where(is_live, rows + 1, 0)))
                    sums.store(sums.zeros(lanes))
                    _add_example(stored, Visit(features.size, grad, weights, dw), sums, wanted)
                    dz.add(simd.where(any_of(chunk.slopes), sums.load(lanes), 0))
                if wanted.z:
                    (job.dz + at.start).store(dz.get(), at.size)


def _rounds(
    product: Product, inputs: Span, table_rows: TableRows, chunk_form: ChunkForm
) -> Iterator[tuple[Chunk, Lanes]]:
    """Over the chunks of up to a vector of inputs, each with the lanes that take part in it."""
    (z, direction), number = product.load(inputs, chunk_form.is_directed), Variable(0)
    is_live = Variable(simd.arange(z.size) < inputs.size)
    for _ in as_long_as(lambda: is_live.get().any()):
        chunk = Chunk.of(z, direction, number.get(), table_rows, product.table, chunk_form)
        yield chunk, is_live.get()
        is_live.set(is_live.get() & chunk.goes_on)
        number.add(1)


def _add_example(stored: Stored, visit: Visit, sums: Memory, wanted: Wanted) -> None:
    """``stored.first`` is one more than each feature's row of the weight, or 0 if it has none."""
    features, grad, weights, dw = visit
    for panel in panels(weights.stride, grad, VECTORS):
        incoming = panel.load(grad + panel.columns.start)
        for feature in loop(features):
            corner = stored.first[feature] - 1, panel.columns.start
            with when(corner[0] >= 0):
                if wanted.z:
                    slopes = [slope[feature] for slope in stored.slopes]
                    outputs_slope = slope_of_output(slopes, weights.part(*corner), panel)
                    sums[feature] += dot(outputs_slope, incoming)
                if wanted.weight:
                    places = [dw.part(*corner).row(n) for n in range(len(stored.values))]
                    rows = [panel.load(place) for place in places]  # before any store overlaps one
                    for place, row, value in zip(places, rows, stored.values, strict=True):
                        panel.store(place, times_plus(value[feature], incoming, row))
