"""The activation and its gradient on the CPU. Each input touches only its window of tiles."""

import functools
import math

import numpy as np

from ..._table import EDGES, Layout, Table
from ..._types import Array, Shape
from ..interface import table_shape, tiled_shape
from .jit import Kernel, Reals, compiled
from .launch import Host, Plan
from .packed import VECTOR, pull_windows, write_windows
from .simd import stack_int32
from .window import BLOCK, LANES, clear, is_nan, locate, next_row, pull_back, span, write_values

ZEROED = 2048  # outputs zeroed at a time, so that their windows are written in the L1 cache


def _forward(ramp: int, shared: int, pack: int) -> Kernel:
    """``pack`` inputs go at a time, unless that is 0. ``shared`` means a table of one row."""

    def kernel(
        start: int, stop: int, z: Reals, out: Reals, rows: Reals, size: int, k: int, width: int
    ) -> None:
        firsts = stack_int32(BLOCK)
        block = (ZEROED // k // 4 + 1) * 4 if k * BLOCK > ZEROED else BLOCK
        r = start * (EDGES + k + 1) % size
        for base in range(start, stop, block):
            count, n = min(block, stop - base), 0
            locate(z, base, count, rows, r, k, size, k - width, firsts)
            if width < k:
                clear(out, base * k, count * k)
            if pack:
                while n + pack <= count:
                    i = base + n
                    if write_windows(z, i, rows, r, k, size, firsts, n, out, ramp, shared, pack):
                        break  # a NaN fills every tile, which the loop below sees to
                    n += pack
                    for _ in range(0 if shared else pack):
                        r = next_row(r, k, size)
            for i in range(base + n, base + count):
                j, end = (0, k) if is_nan(z, i) else (firsts[i - base], firsts[i - base] + width)
                while j + LANES <= end:
                    write_values(z, i, rows, r, k, j, out, i * k + j, ramp, LANES)
                    j += LANES
                while j < end:
                    write_values(z, i, rows, r, k, j, out, i * k + j, ramp, 1)
                    j += 1
                r = next_row(r, k, size)

    return kernel


def _backward(ramp: int, shared: int, pack: int) -> Kernel:
    def kernel(
        start: int, stop: int, z: Reals, grad: Reals, out: Reals,
        rows: Reals, size: int, k: int, width: int, step: int,
    ) -> None:  # fmt: skip
        firsts = stack_int32(BLOCK)
        r = start * (EDGES + k + 1) % size
        for base in range(start, stop, BLOCK):
            count, n = min(BLOCK, stop - base), 0
            locate(z, base, count, rows, r, k, size, k - width, firsts)
            if pack:
                while n + pack <= count:
                    i = base + n
                    pull_windows(
                        z, i, rows, r, k, size, firsts, n, grad, step, out, ramp, shared, pack
                    )
                    n += pack
                    for _ in range(0 if shared else pack):
                        r = next_row(r, k, size)
            for i in range(base + n, base + count):
                j, at, total = firsts[i - base], i * step, np.float32(0)
                end = j + width
                while j + LANES <= end:
                    total += pull_back(z, i, rows, r, k, j, grad, at + j, ramp, LANES)
                    j += LANES
                while j < end:
                    total += pull_back(z, i, rows, r, k, j, grad, at + j, ramp, 1)
                    j += 1
                out[i] = total
                r = next_row(r, k, size)

    return kernel


@functools.lru_cache(maxsize=1024)
def plan(z: Shape, layout: Layout, backward: bool = False, one_gradient: bool = False) -> Plan:
    """With ``one_gradient``, every input reads the same k incoming gradients."""
    k, width, count, rows = layout.k, span(layout), math.prod(z), table_shape(z, layout)
    inputs, numbers = {"z": tuple(z), "rows": rows}, dict(size=math.prod(rows), k=k, width=width)
    make, out = _forward, tiled_shape(z, layout)
    if backward:
        inputs["grad"], numbers["step"] = ((k,), 0) if one_gradient else (out, k)
        make, out = _backward, tuple(z)
    pack = VECTOR // (LANES * np.dtype(layout.dtype).itemsize) if width == LANES else 0
    kernel = compiled(make, layout.dtype, layout.ramp, bool(pack) and layout.rows == 1, pack)
    cost = count * (width + k / 10)
    return Plan(kernel, inputs, {"out": out}, count, cost, turns=8, **numbers)


class Activation:
    """Results have the table's type."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def forward(self, z: Array, table: Table) -> Array:
        return self.host.run(plan(z.shape, table.layout), z=z, rows=table.rows)["out"]

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        call = plan(z.shape, table.layout, True)
        if self.host.is_broadcast(grad) and grad.shape == call.inputs["grad"] and call.count:
            grad = grad.reshape(-1)[: table.layout.k]  # the gradient of a sum needs no full copy
            call = plan(z.shape, table.layout, True, one_gradient=True)
        return self.host.run(call, z=z, grad=grad, rows=table.rows)["out"]
