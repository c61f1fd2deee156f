"""``fta(z) @ weight + bias`` from the active tiles alone. docs/internals.md has a worked example.

Threads divide the examples and the columns. Each output sums its features in order, whoever
computes it, so no result depends on the threads.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..activation.chunks import Chunk, ChunkForm, TableRows
from ..language import simd
from ..language.flow import Span, Variable, as_long_as, blocks, either, loop, row_parts
from ..language.memory import Memory
from ..language.simd import INT32, Lanes
from ..runtime.jit import Reals
from .panels import (
    MOST_EXAMPLES,
    Matrix,
    Panel,
    Product,
    RowSum,
    add_rows,
    copy_rows,
    panels,
    zeros_for,
)

VECTORS = 4  # in a row of a panel
PACKED_BYTES, SUMS_BYTES = 1 << 16, 1 << 18  # on the stack, for weights and for a block of outputs


class Forward(NamedTuple):
    product: Product
    bias: Reals
    out: Reals
    bias_size: Lanes  # 0 if there is none
    block_columns: Lanes
    block_stride: Lanes  # from one example to the next in a block, whose rows are padded
    packing_pays: Lanes  # from this many examples on


class Entries(NamedTuple):
    """For each example of a round, a vector of features: the weight's first row, and the values."""

    examples: Memory
    rows: Matrix
    values: list[Matrix]


def multiply(job: Forward, items: Span, chunk_form: ChunkForm) -> None:
    """An item is one example of one member, in one block of columns."""
    product, room = job.product, SUMS_BYTES // job.out.itemsize + job.out.lanes
    sums = Matrix(Memory.on_stack(job.out.element, room), job.block_stride)
    column_blocks = (product.outputs + job.block_columns - 1) // job.block_columns
    for block, examples in row_parts(items, product.batch, product.block_examples):
        member, column = block // column_blocks, block % column_blocks * job.block_columns
        columns = simd.minimum(product.outputs - column, job.block_columns)
        for has_bias in either(job.bias_size > 0):
            if has_bias:
                copy_rows(Matrix(job.bias + column, 0), sums, examples.size, columns, pad=True)
            else:
                sums.corner.clear(examples.size * sums.stride)

        for features in blocks(product.features, product.z.lanes):
            weights = product.weights_of(member, features.start, product.weight).part(0, column)
            for entries, count in _rounds(product, member, examples, features, chunk_form):
                _add_round(job, Round(entries, count, features.size, weights, sums), columns)

        out = product.examples_of(member, job.out, product.outputs).part(examples.start, column)
        copy_rows(sums, out, examples.size, columns, pad=False)


def _rounds(
    product: Product, member: Lanes, examples: Span, features: Span, chunk_form: ChunkForm
) -> Iterator[tuple[Entries, Lanes]]:
    """The first chunk of every example, then the next of those that have one, and so on."""
    lanes, table = product.z.lanes, product.table

    def per_example(element: object) -> Matrix:
        return Matrix(Memory.on_stack(element, MOST_EXAMPLES * lanes), lanes)

    values = [per_example(product.z.element) for _ in range(chunk_form.tiles)]
    entries = Entries(Memory.on_stack(INT32, MOST_EXAMPLES), per_example(INT32), values)
    waiting, count, number = (
        Memory.on_stack(INT32, MOST_EXAMPLES),
        Variable(examples.size),
        Variable(0),
    )
    table_rows = TableRows.of(table, features.start, lanes)
    for _ in as_long_as(lambda: count.get() > 0):
        done = count.get()
        count.set(0)
        for entry in loop(done):
            example = simd.where(number.get() == 0, entry, waiting[entry])
            at = product.inputs_of(member, examples.start + example, features)
            z, direction = product.load(at, chunk_form.is_directed)
            chunk = Chunk.of(z, direction, number.get(), table_rows, table, chunk_form)
            entries.examples[entry] = waiting[count.get()] = example
            entries.rows.row(entry).store(chunk.first + simd.arange(lanes) * table.k)
            for matrix, vector in zip(entries.values, chunk.values, strict=True):
                matrix.row(entry).store(vector)
            count.add((chunk.goes_on & (simd.arange(lanes) < features.size)).any())
        yield entries, done
        number.add(1)


class Round(NamedTuple):
    entries: Entries
    size: Lanes  # of the entries
    features: Lanes
    weights: Matrix
    sums: Matrix


def _add_round(job: Forward, work: Round, columns: Lanes) -> None:
    """With many examples, first copy a few features' weights to where they fill the L1 cache."""
    like, k = job.product.z, job.product.table.k
    room = Memory.on_stack(like.element, PACKED_BYTES // like.itemsize)
    for packs in either(work.size >= job.packing_pays):
        for some in blocks(work.features, job.product.block_features):
            for panel in panels(columns, like, VECTORS):
                weights = work.weights.part(0, panel.columns.start)
                upcoming = weights.part(some.stop * k, 0), some.size * k
                if packs:
                    packed = Matrix(room, panel.vectors * panel.lanes).part(0 - some.start * k, 0)
                    for row in loop(Span(some.start * k, some.size * k)):
                        panel.store(packed.row(row), panel.load(weights.row(row)), padded=True)
                    for entry in _while_prefetching(work.size, *upcoming, panel):
                        _add_entry(work._replace(weights=packed), entry, some, panel, padded=True)
                else:
                    for entry in loop(work.size):
                        _add_entry(work._replace(weights=weights), entry, some, panel, padded=False)


def _while_prefetching(count: Lanes, matrix: Matrix, rows: Lanes, panel: Panel) -> Iterator[Lanes]:
    """Count from 0, and meanwhile ask for a panel's rows, a few at each turn."""
    share = rows // count + 1
    for turn in loop(count):
        for row in loop(Span(turn * share, simd.minimum(share, rows - turn * share))):
            panel.prefetch(matrix.row(row))
        yield turn


def _add_entry(work: Round, entry: Lanes, features: Span, panel: Panel, padded: bool) -> None:
    """Each tile of a chunk has a sum of its own, so that no multiplication waits for the last."""
    entries = work.entries
    place = work.sums.row(entries.examples[entry]) + panel.columns.start
    sums = [RowSum(zeros_for(panel, place)) for _ in entries.values]
    for feature in loop(features):
        first = work.weights.part(entries.rows.row(entry)[feature], 0)
        for n, (total, values) in enumerate(zip(sums, entries.values, strict=True)):
            total.add(values.row(entry)[feature], panel.load(first.row(n), padded))
    rows = [total.get() for total in sums]
    panel.store(place, add_rows(*rows, panel.load(place, padded=True)), padded=True)
