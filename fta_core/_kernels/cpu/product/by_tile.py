"""The gradients of the fused product for a large batch, whose examples are sorted by tile.

docs/internals.md has a worked example.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...interface import Wanted
from ..activation.chunks import Chunk, ChunkForm, TableRows
from ..language import simd
from ..language.flow import Span, Variable, as_long_as, blocks, loop, row_parts, when
from ..language.memory import Memory
from ..language.simd import INT32, Lanes
from .gradients import VECTORS, Backward, Stored, any_of, runs, slope_of_output
from .panels import MOST_EXAMPLES, Matrix, Product, RowSum, add_rows, dot, panels, zeros_for

MOST_SORTED_TILES = 256
PATTERNS = 27  # of three slopes, each of which falls, is flat or rises


class Column(NamedTuple):
    """One feature, in a block of examples."""

    z: Memory
    direction: Memory
    dz: Memory
    examples: Lanes
    grad: Matrix
    weights: Matrix
    dw: Matrix
    k: Lanes
    wanted: Wanted


def pull_back_sorted(job: Backward, items: Span, chunk_form: ChunkForm, wanted: Wanted) -> None:
    """A feature at a time, with its examples sorted by tile. An item is a member's feature."""
    product, k = job.product, job.product.table.k
    counts = Memory.on_stack(INT32, MOST_SORTED_TILES * PATTERNS + 1)
    counts.clear(k * PATTERNS + 1)
    for member, features in row_parts(items, product.features, product.z.lanes):
        for run, all_dw in runs(job, member, features, wanted):
            for examples in blocks(run, product.block_examples):
                grad = product.examples_of(member, job.grad, product.outputs).part(
                    examples.start, 0
                )
                for n, copies in _transposed(job, member, examples, features, chunk_form, wanted):
                    feature, dw = features.start + n, all_dw.part(n * k, 0)
                    if wanted.weight:
                        with when(examples.start == run.start):
                            dw.corner.clear(k * product.outputs)
                    weights = product.weights_of(member, feature, product.weight)
                    column = Column(*copies, examples.size, grad, weights, dw, k, wanted)
                    table_rows = TableRows.of(product.table, feature)
                    _add_feature(product, column, table_rows, counts, chunk_form)


def _transposed(
    job: Backward, member: Lanes, examples: Span, features: Span, form: ChunkForm, wanted: Wanted
) -> Iterator[tuple[Lanes, tuple[Memory, Memory, Memory]]]:
    """Over a vector of features, each with contiguous copies of its z, direction and dz."""
    product, lanes = job.product, job.dz.lanes
    stride = MOST_EXAMPLES + lanes  # so that the rows fall in different sets of the cache
    inputs, directions, sums = (
        Matrix(Memory.on_stack(job.dz.element, lanes * stride), stride) for _ in range(3)
    )
    z, direction, dz = (
        product.examples_of(member, x, product.features).part(examples.start, features.start)
        for x in (product.z, product.direction, job.dz)
    )
    for source, copy in (
        [(z, inputs), (direction, directions)] if form.is_directed else [(z, inputs)]
    ):
        for block in blocks(examples.size, lanes):
            counts = [simd.where(block.size > n, features.size, 0) for n in range(lanes)]
            rows = [
                source.row(block.start + n).load(lanes, count) for n, count in enumerate(counts)
            ]
            for n, vector in enumerate(simd.unzip(rows)):
                (copy.row(n) + block.start).store(vector)
    for feature in loop(features.size):
        sums.row(feature).clear(examples.size)
        yield feature, (inputs.row(feature), directions.row(feature), sums.row(feature))
    for block in blocks(examples.size, lanes) if wanted.z else ():
        rows = simd.unzip([(sums.row(n) + block.start).load(lanes) for n in range(lanes)])
        for n, vector in enumerate(rows):
            dz.row(block.start + n).store(vector, simd.where(block.size > n, features.size, 0))


def _add_feature(
    product: Product, column: Column, table_rows: TableRows, counts: Memory, chunk_form: ChunkForm
) -> None:
    """Examples with the same first tile and the same slopes get the same key. 0 means idle."""
    lanes, stored = column.z.lanes, Stored.empty(column.z, chunk_form, MOST_EXAMPLES)
    keys, number, needed = Memory.on_stack(INT32, MOST_EXAMPLES), Variable(0), Variable(1)
    for _ in as_long_as(lambda: number.get() < needed.get()):
        for block in blocks(column.examples, lanes):
            z, direction = ((x + block.start).load(lanes) for x in (column.z, column.direction))
            along = direction if chunk_form.is_directed else None
            chunk = Chunk.of(z, along, number.get(), table_rows, product.table, chunk_form)
            stored.put(block.start, chunk)
            key = chunk.first * 3 ** (3 - chunk_form.tiles)
            for slope in chunk.slopes:
                key = 3 * key + (slope > 0).to(INT32) + (slope >= 0).to(INT32)
            (keys + block.start).store(simd.where(any_of(chunk.values + chunk.slopes), key + 1, 0))
            with when((chunk.goes_on & (simd.arange(lanes) < block.size)).any()):
                needed.set(number.get() + 2)
        for members, size in _groups(keys, column.examples, counts):
            _add_group(column, stored, members, size)
        number.add(1)


def _groups(keys: Memory, examples: Lanes, counts: Memory) -> Iterator[tuple[Memory, Lanes]]:
    """A counting sort: the examples of each key but 0. ``counts`` is 0 before it and after it."""
    order, used = (Memory.on_stack(INT32, MOST_EXAMPLES + 1) for _ in range(2))
    distinct, start = Variable(0), Variable(0)
    for example in loop(examples):
        key = used[distinct.get()] = keys[example]
        count = counts[key]
        counts[key] = count + 1
        distinct.add(count == 0)
    for n in loop(distinct.get()):  # turn each count into the place where its group starts
        key = used[n]
        count, counts[key] = counts[key], start.get()
        start.add(count)
    for example in loop(examples):
        key = keys[example]
        place = counts[key]
        counts[key], order[place] = place + 1, example
    start.set(0)
    for n in loop(distinct.get()):
        key = used[n]
        end, counts[key] = counts[key], 0
        with when(key != 0):
            yield order + start.get(), end - start.get()
        start.set(end)


def _add_group(column: Column, stored: Stored, members: Memory, size: Lanes) -> None:
    """The group shares its rows, so theirs of the weight's gradient stay in registers."""
    first, slopes = stored.first[members[0]], [slope[members[0]] for slope in stored.slopes]
    wanted = column.wanted
    # The input of a group with no slope gets no gradient, even if the incoming one is NaN.
    unused = Memory.on_stack(column.dz.element, MOST_EXAMPLES)
    dz = Memory.at(
        simd.where(any_of(slopes), column.dz.address(), unused.address()), unused.element
    )
    for panel in panels(column.grad.stride, column.z, VECTORS):
        start = panel.columns.start
        if wanted.z:
            panel.prefetch(column.weights.row(first + column.k) + start)  # the next feature's
            outputs_slope = slope_of_output(slopes, column.weights.part(first, start), panel)
        if wanted.weight:
            panel.prefetch(column.dw.row(first + column.k) + start)
        sums = [RowSum(zeros_for(panel, column.z)) for _ in slopes]
        for n in loop(size):
            example = members[n]
            incoming = panel.load(column.grad.row(example) + start)
            for total, value in zip(sums, stored.values, strict=True):
                total.add(value[example], incoming)
            if wanted.z:
                dz[example] += dot(outputs_slope, incoming)
        if wanted.weight:
            places = [column.dw.part(first, start).row(n) for n in range(len(sums))]
            rows = [
                add_rows(panel.load(p), total.get()) for p, total in zip(places, sums, strict=True)
            ]
            for place, row in zip(places, rows, strict=True):
                panel.store(place, row)
