"""The activation and its gradient on the CPU. Each input touches only its window of tiles."""

import functools
import math
from typing import Any

import numpy as np

from .._reference import Array
from .._table import EDGES, Table
from .host import Host
from .jit import Kernel, Reals, compiled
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


class Kernels:
    """The kernels for one table. Results have the table's type."""

    def __init__(self, table: Table) -> None:
        self.table, self.dtype, self.k, width = table, table.rows.dtype.name, table.k, span(table)
        self.variant = self.dtype, table.ramp, width == LANES
        self.tail = table.rows.ctypes.data, table.rows.size, self.k, width  # common arguments
        self.cost = width + self.k / 10  # nanoseconds per input

    @functools.cached_property
    def _forward(self) -> Any:
        return compiled(_forward, *self.variant)

    @functools.cached_property
    def _backward(self) -> Any:
        return compiled(_backward, *self.variant)

    def forward(self, host: Host, z: Array, out: Array = None) -> Array:
        """``(…, d)`` → ``(…, d·k)``, in ``out`` if it is given."""
        *batch, d = z.shape
        count = math.prod(batch) * d
        if out is None:
            out = host.empty((*batch, d * self.k), self.dtype)
        arrays = host.contiguous(z, self.dtype), out
        host.run(self._forward, count, count * self.cost, 8, arrays, *self.tail)
        return out

    def backward(self, host: Host, z: Array, grad: Array) -> Array:
        """The gradient of ``z``."""
        shape, dtype, step = z.shape, self.dtype, self.k
        out, count = host.empty(shape, dtype), math.prod(shape)
        if not any(host.strides(grad)):  # the gradient of a sum: one number, broadcast
            grad, step = grad.reshape(-1)[:step], 0
        arrays = host.contiguous(z, dtype), host.contiguous(grad, dtype), out
        host.run(self._backward, count, count * self.cost, 8, arrays, *self.tail, step)
        return out
