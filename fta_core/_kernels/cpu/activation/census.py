"""For `diagnose`: count how inputs fall on the tiles."""

import functools
import math
from typing import NamedTuple

from .... import _reference
from ...._table import Layout
from ...._types import Shape
from ..language import simd
from ..language.flow import Span, Variable, blocks
from ..language.simd import Lanes
from ..runtime.jit import Reals, compiled
from ..runtime.launch import Plan, Work
from .windows import BLOCK, Form, Inputs, describe, first_columns, packs, padded_width

MOST_EXAMPLES = 2**24  # which float32 still counts exactly


class Counts(NamedTuple):
    inputs: Inputs
    inside: Reals  # for each output, the examples in its tile
    active: Reals  # and those that activate it
    sloped: Reals  # for each input, the tiles on whose ramps it lies
    lowest: Reals  # outputs, a few to take the least of
    features: Lanes


def count_tiles(job: Counts, items: Span, form: Form) -> None:
    """One thread does all the items, as the counts are shared."""
    for counts in job.inside, job.active:
        counts.clear(job.features * job.inputs.table.k)
    feature, lowest = Variable(0), Variable(job.lowest.zeros(form.tiles))
    for block in blocks(items, BLOCK):
        for pack in packs(job.inputs, block, form):
            columns = first_columns(pack, feature, job.features, job.inputs.table.k)
            sloped = Variable(simd.zeros_like(pack.z))
            for step in pack.steps(job.inputs, form):
                values, *roles = _reference.roles(simd, step.z, step.tiles)
                ones = [(role & step.is_new).to(job.inside.element) for role in roles]
                sloped.add(ones[2].sums(len(columns)))
                for counts, found in (job.inside, ones[0]), (job.active, ones[1]):
                    for column, part in zip(columns, step.parts(found, pack), strict=True):
                        place = counts + (column + step.offset)
                        place.store(place.load(form.tiles) + part)
                for part in step.parts(values, pack):
                    lowest.set(simd.minimum(part, lowest.get()))
            (job.sloped + pack.start).store(sloped.get())
    job.lowest.store(lowest.get())


@functools.lru_cache(maxsize=1024)
def plan_census(z: Shape, layout: Layout) -> Plan:
    if not 0 < math.prod(z[:-1]) <= MOST_EXAMPLES:
        raise ValueError(f"a census takes from 1 to {MOST_EXAMPLES:,} examples, got shape {z}")
    form, inputs, numbers = describe(z, layout, padded_width(layout))
    outputs: dict[str, Shape] = dict.fromkeys(("inside", "active"), (z[-1] * layout.k,))
    outputs |= {"sloped": tuple(z), "lowest": (form.tiles,)}
    kernel, work = compiled(count_tiles, layout.dtype, form), Work(math.prod(z), nanoseconds=0)
    return Plan(kernel, inputs, outputs, work, numbers | {"features": z[-1]})
