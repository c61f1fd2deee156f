"""The fused product for up to four outputs, as in a critic. They would leave a panel nearly empty.

The weights of an input's window of tiles are adjacent in memory, so one vector holds them.
"""

from collections.abc import Iterator

from .... import _reference
from ...interface import Wanted
from ..activation.windows import Form, Inputs, Pack, Step, each_nan, packs
from ..language import simd
from ..language.flow import Span, Variable, blocks, loop, row_parts
from ..language.memory import Memory
from ..language.simd import Lanes
from .forward import Forward
from .gradients import Backward, runs
from .panels import Matrix, copy_rows

MOST_OUTPUTS = 4
HELD_BACK = 8192  # numbers of dz that a thread collects before it writes them


def multiply_narrow(job: Forward, items: Span, form: Form, outputs: int) -> None:
    """An item is one example of one member."""
    product, bias = job.product, job.bias.load(outputs, job.bias_size)
    for member, examples in row_parts(items, product.batch, product.block_examples):
        out = product.examples_of(member, job.out, product.outputs)
        for example in loop(examples):
            out.row(example).store(bias)
        for features in blocks(product.features, product.block_features):
            weights = product.weights_of(member, features.start, product.weight).corner
            for example in loop(examples):
                inputs = product.inputs_of(member, example, features)
                total = _weighted_sum(product.inputs, inputs, weights, form, outputs)
                out.row(example).store(out.row(example).load(outputs) + total)


def _weighted_sum(inputs: Inputs, span: Span, weights: Memory, form: Form, outputs: int) -> Lanes:
    """What a span of one example's inputs adds to its outputs."""
    size = form.tiles * outputs
    total = Variable(weights.zeros(size))
    for pack in packs(inputs, span, form):
        for step in pack.steps(inputs, form):
            starts = _starts(pack, step, span, inputs.table.k, outputs)
            windows = [(weights + start).load(size) for start in starts]
            total.add(simd.dot(_values(pack, step, outputs), windows))
    return simd.total([total.get().pick(range(n, n + outputs)) for n in range(0, size, outputs)])


def pull_back_narrow(job: Backward, items: Span, form: Form, outputs: int, wanted: Wanted) -> None:
    """An item is one feature of one member."""
    product, k = job.product, job.product.table.k
    for member, features in row_parts(items, product.features, product.block_features):
        weights = product.weights_of(member, features.start, product.weight).corner
        for run, (dw, _) in runs(job, member, features, wanted):
            if wanted.weight:
                dw.clear(features.size * k * outputs)
            for example, dz in _examples_with_room(job, member, run, features, wanted):
                grad = product.examples_of(member, job.grad, product.outputs).row(example)
                incoming = grad.load(outputs).pick([*range(outputs)] * form.tiles)
                inputs = product.inputs_of(member, example, features)
                for pack in packs(product.inputs, inputs, form):
                    total = Variable(simd.zeros_like(pack.z))
                    for step in pack.steps(product.inputs, form):
                        at = _starts(pack, step, inputs, k, outputs)
                        if wanted.z:
                            total.add(_through_slopes(step, [weights + n for n in at], incoming))
                        if wanted.weight:
                            _add_outer([dw + n for n in at], _values(pack, step, outputs), incoming)
                    (dz + (pack.start - inputs.start)).store(total.get())
                if wanted.weight:
                    _spread_nan(product.z, inputs, dw, k * outputs, form)


def _examples_with_room(
    job: Backward, member: Lanes, run: Span, features: Span, wanted: Wanted
) -> Iterator[tuple[Lanes, Memory]]:
    """Over the examples, each with room for these features' part of dz.

    Threads share the cache lines of dz, and would wait for each other if they wrote row by row.
    """
    room = Matrix(Memory.on_stack(job.dz.element, HELD_BACK), features.size)
    dz = job.product.examples_of(member, job.dz, job.product.features)
    for examples in blocks(run, simd.integer(HELD_BACK) // features.size):
        for n in loop(examples.size):
            yield examples.start + n, room.row(n)
        if wanted.z:
            target = dz.part(examples.start, features.start)
            copy_rows(room, target, examples.size, features.size, pad=False)


def _starts(pack: Pack, step: Step, span: Span, k: Lanes, outputs: int) -> list[Lanes]:
    """Where each input's weights start, counted from those of the span's first feature."""
    corner = (pack.start - span.start) * k + step.offset
    return [(corner + n * k + first) * outputs for n, first in enumerate(pack.firsts)]


def _values(pack: Pack, step: Step, outputs: int) -> list[Lanes]:
    """For each input, the value of the tile that each of its weights belongs to."""
    values = simd.where(step.is_new, step.values(), 0)
    return [part.repeat(outputs) for part in step.parts(values, pack)]


def _through_slopes(step: Step, windows: list[Memory], incoming: Lanes) -> Lanes:
    """The gradient of each input, given where its weights are."""
    of_tiles = simd.join([window.load(incoming.size) * incoming for window in windows])
    terms = _reference.times_slopes(simd, step.z, step.tiles, of_tiles.sums(step.z.size))
    return simd.where(step.is_new, terms, 0).sums(len(windows))


def _add_outer(windows: list[Memory], values: list[Lanes], incoming: Lanes) -> None:
    for window, value in zip(windows, values, strict=True):
        window.store(simd.multiply_add(value, incoming, window.load(incoming.size)))


def _spread_nan(z: Memory, inputs: Span, dw: Memory, per_feature: Lanes, form: Form) -> None:
    """A NaN among one example's inputs fills all of its feature's rows."""
    for index in each_nan(z, inputs, form):
        for place in loop(Span((index - inputs.start) * per_feature, per_feature)):
            dw[place] = z[index]
