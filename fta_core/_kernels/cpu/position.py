"""`tile_position` on the CPU: a binary search for each input's tile, and then the reference."""

import functools
import math

import numba

from ... import _reference
from ..._types import Array, Shape
from ..interface import Positions, bad_edges
from . import simd
from .jit import Integers, Kernel, Reals, compiled, helper
from .launch import Host, Plan
from .simd import Lanes, Memory

LANES = 16


@simd.inline(returns=numba.boolean)
def _are_in_order(edges: Memory, at: Lanes) -> Lanes:
    return _reference.are_in_order(edges[at], edges[at + 1])


def _search(z: Lanes, edges: Memory, firsts: Lanes, tiles: Lanes) -> Lanes:
    """Where the left edge of each input's tile is, given where its feature's first edge is."""

    def halve(step: Lanes, at: Lanes) -> Lanes:
        candidates = ((tiles - 1) >> step) + 1
        middle = at + (candidates >> 1).to_int32()
        return simd.where(edges.gather(middle) <= z, middle, at)

    return simd.fold((tiles - 1).bit_length(), firsts, halve)


@simd.inline(constants=2)
def _write_positions(
    z: Memory,
    edges: Memory,
    gaps: Memory,
    out: Memory,
    widths: Memory,
    start: Lanes,
    stop: Lanes,
    features: Lanes,
    tiles: Lanes,
    has_gaps: int,
    wants_widths: int,
) -> None:
    """For the inputs from ``start`` to ``stop``, a vector at a time."""
    stride, last = (start * 0 + LANES) % features, features.to_int32()

    def write(vector: Lanes, feature: Lanes) -> Lanes:
        i = start + vector * LANES
        exists = i.count_up(LANES) < stop
        inputs, firsts = (z + i).load_where(exists), feature * (tiles + 1).to_int32()
        at = _search(inputs, edges, firsts, tiles)
        left, right = edges.gather(at), edges.gather(at + 1)
        gap = gaps.gather(feature) if has_gaps else simd.zeros_like(inputs)
        tile = (at - firsts).to_real(inputs)
        (out + i).store_where(exists, _reference.position(simd, inputs, left, right, tile, gap))
        if wants_widths:
            (widths + i).store_where(exists, _reference.width_around(simd, inputs, left, right))
        feature = feature + stride.to_int32()
        return simd.where(feature < last, feature, feature - last)

    first_features = (start % features).to_int32().count_up(LANES) % last
    simd.fold((stop - start + (LANES - 1)) // LANES, first_features, write)


@helper
def _count_faults(edges: Reals, features: int, tiles: int) -> int:
    faults = 0
    for feature in range(features):
        for tile in range(tiles):
            faults += not _are_in_order(edges, feature * (tiles + 1) + tile)
    return faults


def _positions(has_gaps: int, wants_widths: int) -> Kernel:
    def kernel(
        start: int,
        stop: int,
        z: Reals,
        edges: Reals,
        gaps: Reals,
        out: Reals,
        widths: Reals,
        faults: Integers,
        features: int,
        tiles: int,
    ) -> None:
        if start == 0:
            faults[0] = _count_faults(edges, features, tiles)
        _write_positions(
            z, edges, gaps, out, widths, start, stop, features, tiles, has_gaps, wants_widths
        )

    return kernel


@functools.lru_cache(maxsize=1024)
def plan(z: Shape, tiles: int, dtype: str, has_gaps: bool, wants_widths: bool) -> Plan:
    count, features = math.prod(z), z[-1]
    if features * (tiles + 1) >= 2**31:
        raise ValueError(f"there must be under 2³¹ edges, got {features:,} × {tiles + 1:,}")
    inputs: dict[str, Shape] = {"z": tuple(z), "edges": (features, tiles + 1)}
    outputs: dict[str, Shape] = {"out": tuple(z), "faults": (1,)}
    if has_gaps:
        inputs["gaps"] = (features,)
    if wants_widths:
        outputs["widths"] = tuple(z)
    kernel = compiled(_positions, dtype, has_gaps, wants_widths)
    cost = count * (1 + math.log2(tiles) / 2)
    return Plan(kernel, inputs, outputs, count, cost, turns=2, features=features, tiles=tiles)


class Position:
    def __init__(self, host: Host, dtype: str) -> None:
        self.host, self.dtype = host, dtype

    def forward(self, z: Array, edges: Array, gaps: Array | None, wants_widths: bool) -> Positions:
        call = plan(z.shape, edges.shape[-1] - 1, self.dtype, gaps is not None, wants_widths)
        found = self.host.run(call, z=z, edges=edges, gaps=gaps)
        if call.count and found["faults"].item():
            raise bad_edges(edges)
        return Positions(found["out"], found.get("widths"))
