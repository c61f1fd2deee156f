"""The activation and its gradient on the CPU. Each input touches only its window of tiles."""

import functools
import math

import numpy as np

from ..._table import EDGES, Layout, Table
from ..._types import Array, Shape
from ..interface import table_shape, tiled_shape
from .jit import Kernel, Reals, compiled
from .launch import Host, Plan
from .simd import stack_int32
from .window import BLOCK, LANES, clear, is_nan, locate, next_row, pull_back, span, write_values

ZEROED = 2048  # outputs zeroed at a time, so that their windows are written in the L1 cache


def _forward(ramp: int, one_vector: int) -> Kernel:
    def kernel(
        start: int, stop: int, z: Reals, out: Reals, rows: Reals, size: int, k: int, width: int
    ) -> None:
        firsts = stack_int32(BLOCK)
        block = ZEROED // k + 1 if k * BLOCK > ZEROED else BLOCK
        r = start * (EDGES + k + 1) % size
        for base in range(start, stop, block):
            count = block if base + block < stop else stop - base
            locate(z, base, count, rows, r, k, size, k - width, firsts)
            if width < k:
                clear(out, base * k, count * k)
            for i in range(base, base + count):
                j, at = firsts[i - base], i * k
                if one_vector and not is_nan(z, i):
                    write_values(z, i, rows, r, k, j, out, at + j, ramp, LANES)
                else:
                    end = j + width
                    if is_nan(z, i):  # it fills every tile
                        j, end = 0, k
                    while j + LANES <= end:
                        write_values(z, i, rows, r, k, j, out, at + j, ramp, LANES)
                        j += LANES
                    while j < end:
                        write_values(z, i, rows, r, k, j, out, at + j, ramp, 1)
                        j += 1
                r = next_row(r, k, size)

    return kernel


def _backward(ramp: int, one_vector: int) -> Kernel:
    def kernel(
        start: int, stop: int, z: Reals, grad: Reals, out: Reals,
        rows: Reals, size: int, k: int, width: int, step: int,
    ) -> None:  # fmt: skip
        firsts = stack_int32(BLOCK)
        r = start * (EDGES + k + 1) % size
        for base in range(start, stop, BLOCK):
            count = BLOCK if base + BLOCK < stop else stop - base
            locate(z, base, count, rows, r, k, size, k - width, firsts)
            for i in range(base, base + count):
                j, at = firsts[i - base], i * step
                if one_vector:
                    total = pull_back(z, i, rows, r, k, j, grad, at + j, ramp, LANES)
                else:
                    end, total = j + width, np.float32(0)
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
def _plan(z: Shape, layout: Layout, grad: Shape | None) -> Plan:
    """The forward pass or, given the shape in which its gradient is stored, the backward pass."""
    k, width, count, rows = layout.k, span(layout), math.prod(z), table_shape(z, layout)
    inputs, numbers = {"z": tuple(z), "rows": rows}, dict(size=math.prod(rows), k=k, width=width)
    if grad is None:
        make, out = _forward, tiled_shape(z, layout)
    else:
        make, out, inputs["grad"] = _backward, tuple(z), grad
        numbers["step"] = k if grad == tiled_shape(z, layout) else 0
    kernel = compiled(make, layout.dtype, layout.ramp, width == LANES)
    cost = count * (width + k / 10)
    return Plan(kernel, layout.dtype, inputs, {"out": out}, count, cost, turns=8, **numbers)


class Activation:
    """Results have the table's type."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def forward(self, z: Array, table: Table) -> Array:
        return self.host.run(_plan(z.shape, table.layout, None), z=z, rows=table.rows)["out"]

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        stored = tiled_shape(z.shape, table.layout)
        if not any(self.host.strides(grad)) and grad.shape == stored and all(stored):
            # The gradient of a sum is one number, broadcast: every input can read the same k.
            grad, stored = grad.reshape(-1)[: table.layout.k], (table.layout.k,)
        plan = _plan(z.shape, table.layout, stored)
        return self.host.run(plan, z=z, grad=grad, rows=table.rows)["out"]
