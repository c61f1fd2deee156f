"""`tile_position` on the CPU: a search for each input's tile, and then the reference."""

import functools
import math
from typing import NamedTuple

from .... import _reference
from ...._types import Array, Shape
from ...interface import Positions, bad_edges
from ..language import simd
from ..language.flow import Span, Variable, as_long_as, blocks, loop, when
from ..language.simd import Lanes
from ..runtime.jit import Integers, Reals, compiled
from ..runtime.launch import Host, Plan, Work


class Arguments(NamedTuple):
    z: Reals
    edges: Reals
    gaps: Reals
    out: Reals
    widths: Reals
    faults: Integers  # 1 if some edges are out of order
    features: Lanes
    k: Lanes


def find_positions(job: Arguments, items: Span, has_gaps: bool, wants_widths: bool) -> None:
    lanes = job.z.lanes
    with when(items.start == 0):
        job.faults[0] = _has_faults(job)
    for part in blocks(items, lanes):
        z = (job.z + part.start).load(lanes, part.size)
        feature = simd.cycle(part.start, job.features, lanes)
        first = feature * (job.k + 1)
        place = _search(job, z, first)
        (left, right), tile = job.edges.gather(place, 2), (place - first).to(job.z.element)
        (gap,) = job.gaps.gather(feature) if has_gaps else [simd.zeros_like(z)]
        passed, width = tile + (right <= z), _reference.divisor(simd, right - left)
        found = _reference.position(simd, z, passed, left, width, right, gap)
        (job.out + part.start).store(found, part.size)
        if wants_widths:
            (job.widths + part.start).store(
                _reference.width_around(simd, z, left, right), part.size
            )


def _search(job: Arguments, z: Lanes, first: Lanes) -> Lanes:
    """The place of the left edge of each input's tile, given that of its feature's first edge."""
    place, candidates = Variable(first), Variable(job.k)
    for _ in as_long_as(lambda: candidates.get() > z.size + 1):
        half = candidates.get() >> 1
        (middle,) = job.edges.gather(place.get() + half)
        place.set(simd.where(middle <= z, place.get() + half, place.get()))
        candidates.set(candidates.get() - half)
    # One vector now holds the edges between an input's remaining tiles. Count those it has passed.
    starts, inner = place.get() + 1, candidates.get() - 1
    edges = [(job.edges + starts[n]).load(z.size, inner) for n in range(z.size)]
    is_inner = simd.arange(z.size) < inner
    return place.get() + simd.join([(is_inner & (x <= z[n])).count() for n, x in enumerate(edges)])


def _has_faults(job: Arguments) -> Lanes:
    found = Variable(simd.arange(job.z.lanes) < 0)
    for feature in loop(job.features):
        for part in blocks(Span(feature * (job.k + 1), job.k), job.z.lanes):
            pair = [(job.edges + (part.start + n)).load(job.z.lanes, part.size) for n in (0, 1)]
            found.set(found.get() | ~_reference.are_in_order(*pair))
    return found.get().any()


class Backward(NamedTuple):
    grad: Reals
    widths: Reals
    out: Reals


def divide_by_widths(job: Backward, items: Span) -> None:
    for part in blocks(items, job.out.lanes):
        grad, widths = ((x + part.start).load(x.lanes, part.size) for x in (job.grad, job.widths))
        (job.out + part.start).store(_reference.per_width(simd, grad, widths), part.size)


@functools.lru_cache(maxsize=1024)
def plan_backward(z: Shape, dtype: str) -> Plan:
    inputs, count = dict.fromkeys(("grad", "widths"), tuple(z)), math.prod(z)
    work = Work(count, count / 4)
    return Plan(compiled(divide_by_widths, dtype), inputs, {"out": tuple(z)}, work, {})


@functools.lru_cache(maxsize=1024)
def plan(z: Shape, k: int, dtype: str, has_gaps: bool, wants_widths: bool) -> Plan:
    count, features = math.prod(z), z[-1]
    if features * (k + 1) >= 2**31:
        raise ValueError(f"there must be under 2³¹ edges, got {features:,} × {k + 1:,}")
    inputs: dict[str, Shape] = {"z": tuple(z), "edges": (features, k + 1)}
    outputs: dict[str, Shape] = {"out": tuple(z), "faults": (1,)}
    if has_gaps:
        inputs["gaps"] = (features,)
    if wants_widths:
        outputs["widths"] = tuple(z)
    kernel = compiled(find_positions, dtype, has_gaps, wants_widths)
    work = Work(count, count * (1 + math.log2(k) / 2), turns=2)
    return Plan(kernel, inputs, outputs, work, {"features": features, "k": k})


class Position:
    def __init__(self, host: Host, dtype: str) -> None:
        self.host, self.dtype = host, dtype

    def forward(self, z: Array, edges: Array, gaps: Array | None, wants_widths: bool) -> Positions:
        call = plan(z.shape, edges.shape[-1] - 1, self.dtype, gaps is not None, wants_widths)
        found = self.host.run(call, z=z, edges=edges, gaps=gaps)
        if call.work.items and found["faults"].item():
            raise bad_edges(edges)
        return Positions(found["out"], found.get("widths"))

    def backward(self, grad: Array, widths: Array) -> Array:
        """The gradient of z."""
        call = plan_backward(widths.shape, self.dtype)
        return self.host.run(call, grad=grad, widths=widths)["out"]
