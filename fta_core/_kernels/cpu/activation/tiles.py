"""The activation and its gradient, dense or sparse. Each input touches only its window of tiles."""

import functools
import math
from typing import NamedTuple

from .... import _reference
from ...._table import Layout, Table
from ...._types import Array, Shape
from ...interface import tiled_shape
from ..language import simd
from ..language.flow import Span, Variable, blocks, loop, when
from ..language.simd import INT64, Lanes
from ..runtime.jit import Integers, Reals, compiled
from ..runtime.launch import Host, Plan, Work
from .census import plan_census
from .planes import plan_planes
from .windows import BLOCK, Form, Inputs, describe, each_nan, first_columns, packs, padded_width

ZEROED = 2048  # outputs zeroed at a time, so that their windows are written in the L1 cache
AHEAD = 128  # inputs whose incoming gradients are asked for early


class Forward(NamedTuple):
    inputs: Inputs
    out: Reals
    block: Lanes  # inputs whose outputs are zeroed at a time


def activate(job: Forward, items: Span, form: Form) -> None:
    z, k = job.inputs.z, job.inputs.table.k
    for block in blocks(items, job.block):
        with when(job.inputs.width < k):
            (job.out + block.start * k).clear(block.size * k)
        for pack in packs(job.inputs, block, form):
            for step in pack.steps(job.inputs, form):
                values = step.parts(step.values(), pack)
                for n, (first, part) in enumerate(zip(pack.firsts, values, strict=True)):
                    (job.out + ((pack.start + n) * k + first + step.offset)).store(part)
        for index in each_nan(z, block, form):  # its first tile is NaN already
            for tile in loop(k):
                job.out[index * k + tile] = job.out[index * k]


class Backward(NamedTuple):
    inputs: Inputs
    grad: Reals
    out: Reals
    stride: Lanes  # of the inputs in grad: k, or 0 if they all have the same incoming gradients


def differentiate(job: Backward, items: Span, form: Form, prefetches: bool) -> None:
    # Nothing is prefetched while a block's windows are located, so short blocks keep memory busy.
    for block in blocks(items, AHEAD // 2 if prefetches else BLOCK):
        for pack in packs(job.inputs, block, form):
            places = [
                job.grad + ((pack.start + n) * job.stride + j) for n, j in enumerate(pack.firsts)
            ]
            total = Variable(simd.zeros_like(pack.z))
            for step in pack.steps(job.inputs, form):
                incoming = simd.join([(place + step.offset).load(form.tiles) for place in places])
                terms = _reference.times_slopes(simd, step.z, step.tiles, incoming)
                total.add(simd.where(step.is_new, terms, 0).sums(len(places)))
            (job.out + pack.start).store(total.get())
            for place in places if prefetches else ():
                (place + AHEAD * job.stride).prefetch(level=1)


class Sparse(NamedTuple):
    inputs: Inputs
    indices: Integers
    values: Reals
    features: Lanes


def list_windows(job: Sparse, items: Span, form: Form) -> None:
    k, width = job.inputs.table.k, job.inputs.width
    feature, lanes = Variable(items.start % job.features), simd.arange(form.tiles).to(INT64)
    for block in blocks(items, BLOCK):
        for pack in packs(job.inputs, block, form):
            columns = first_columns(pack, feature, job.features, k)
            for step in pack.steps(job.inputs, form):
                values = step.parts(step.values(), pack)
                for n, (column, part) in enumerate(zip(columns, values, strict=True)):
                    at = (pack.start + n) * width + step.offset
                    (job.indices + at).store(lanes + (column + step.offset))
                    (job.values + at).store(part)


@functools.lru_cache(maxsize=1024)
def plan(
    z: Shape,
    layout: Layout,
    backward: bool = False,
    one_gradient: bool = False,
    is_directed: bool = False,
) -> Plan:
    """With ``one_gradient``, every input reads the same k incoming gradients."""
    k, count, out = layout.k, math.prod(z), tiled_shape(z, layout)
    width = padded_width(layout)
    form, inputs, numbers = describe(z, layout, width, is_directed)
    work = Work(count, count * (width + k / 10), turns=8)
    if not backward:
        numbers["block"] = min(BLOCK, (ZEROED // k // 16 + 1) * 16 if k <= ZEROED // 4 else 4)
        return Plan(compiled(activate, layout.dtype, form), inputs, {"out": out}, work, numbers)
    inputs["grad"], numbers["stride"] = ((k,), 0) if one_gradient else (out, k)
    # The processor does not foresee reads with gaps between them. Guessing at a later input's
    # window pays if the gradient is too large for the caches, and there are few tiles.
    cached = 1 << 22 if form.is_shared else 1 << 20  # numbers; a large table leaves room for fewer
    prefetches = not one_gradient and count * k > cached and k <= 32
    kernel = compiled(differentiate, layout.dtype, form, prefetches)
    return Plan(kernel, inputs, {"out": tuple(z)}, work, numbers)


@functools.lru_cache(maxsize=1024)
def plan_sparse(z: Shape, layout: Layout) -> Plan:
    (form, inputs, numbers), count = describe(z, layout, layout.width), math.prod(z)
    outputs = dict.fromkeys(("indices", "values"), (*z[:-1], z[-1] * layout.width))
    kernel, work = compiled(list_windows, layout.dtype, form), Work(count, count * layout.width, 8)
    return Plan(kernel, inputs, outputs, work, numbers | {"features": z[-1]})


class Activation:
    """Results have the table's type."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def forward(self, z: Array, table: Table) -> Array:
        return self.host.run(plan(z.shape, table.layout), z=z, rows=table.rows)["out"]

    def tangent(self, z: Array, direction: Array, table: Table) -> Array:
        call = plan(z.shape, table.layout, is_directed=True)
        return self.host.run(call, z=z, direction=direction, rows=table.rows)["out"]

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        call = plan(z.shape, table.layout, True)
        if self.host.is_broadcast(grad) and grad.shape == call.inputs["grad"] and call.work.items:
            grad = grad.reshape(-1)[: table.layout.k]  # the gradient of a sum needs no full copy
            call = plan(z.shape, table.layout, True, one_gradient=True)
        return self.host.run(call, z=z, grad=grad, rows=table.rows)["out"]

    def sparse(self, z: Array, table: Table) -> tuple[Array, Array]:
        found = self.host.run(plan_sparse(z.shape, table.layout), z=z, rows=table.rows)
        return found["indices"], found["values"]

    def forward_on_axis(self, z: Array, axis: int, table: Table) -> Array:
        call = plan_planes(z.shape, axis, table.layout, False)
        return self.host.run(call, z=z, rows=table.rows)["tiles"]

    def backward_on_axis(self, z: Array, grad: Array, axis: int, table: Table) -> Array:
        call = plan_planes(z.shape, axis, table.layout, True)
        return self.host.run(call, z=z, tiles=grad, rows=table.rows)["dz"]

    def census(self, z: Array, table: Table) -> dict[str, Array]:
        return self.host.run(plan_census(z.shape, table.layout), z=z, rows=table.rows)
