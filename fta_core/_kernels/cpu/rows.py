"""The weight's gradient in the rows of active tiles alone: find those rows, then fill them."""

import functools
import math

import numpy as np

from ..._table import EDGES, Layout, Table
from ..._tiling import MAX_TILES
from ..._types import Array, Shape
from ..interface import Rows, table_shape
from .jit import Integers, Kernel, Reals, compiled, helper
from .launch import Host, Plan
from .products import CHUNK, add_outer
from .simd import stack_int32, stack_like
from .window import clear, first_tile, is_nan, span, write_values

WORDS = MAX_TILES // 16  # of marks, at 16 tiles to a word


def _active_rows(ramp: int) -> Kernel:
    """Counts on past ``room``, so that the caller can try again with enough."""

    def kernel(
        start: int, stop: int, z: Reals, rows: Reals, indices: Integers, found: Integers,
        size: int, k: int, width: int, batch: int, d: int, room: int,
    ) -> None:  # fmt: skip
        marks, value, count = stack_int32(WORDS), stack_like(z, 1), 0
        for word in range(k // 16 + (k % 16 > 0)):
            marks[word] = 0
        for f in range(d):
            r, lowest, highest = f * (EDGES + k + 1) % size, k, 0
            for i in range(f, batch * d, d):
                first = first_tile(z, i, rows, r, k - width)
                j, end = (0, k) if is_nan(z, i) else (first + 0, first + width)
                lowest, highest = min(lowest, j), max(highest, end)
                for tile in range(j, end):
                    write_values(z, i, rows, r, k, tile, value, 0, ramp, 1)
                    marks[tile >> 4] |= (value[0] != 0) << (tile & 15)
            for tile in range(lowest, highest):
                if marks[tile >> 4] >> (tile & 15) & 1:
                    marks[tile >> 4] ^= 1 << (tile & 15)
                    if count < room:
                        indices[count] = f * k + tile
                    count += 1
        found[0] = count

    return kernel


@helper
def _place(indices: Integers, low: int, high: int, index: int) -> int:
    """The first place from ``low`` on whose index is not below this one, or else ``high``."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if indices[middle] < index else (low, middle)
    return low


def _row_gradients(ramp: int, chunk: int, tail: int) -> Kernel:
    def kernel(
        start: int, stop: int, z: Reals, grad: Reals, rows: Reals, indices: Integers, values: Reals,
        size: int, k: int, width: int, batch: int, d: int, n: int, found: int,
    ) -> None:  # fmt: skip
        value, end = stack_like(z, 1), _place(indices, 0, found, start * k)
        for f in range(start, stop):
            r, begin = f * (EDGES + k + 1) % size, end
            end = _place(indices, begin, min(found, begin + k), (f + 1) * k)
            clear(values, begin * n, (end - begin) * n)
            for b in range(batch):
                i = b * d + f
                first = first_tile(z, i, rows, r, k - width)
                j, last = (0, k) if is_nan(z, i) else (first + 0, first + width)
                at = _place(indices, begin, end, f * k + j)
                while at < end and indices[at] < f * k + last:
                    write_values(z, i, rows, r, k, indices[at] - f * k, value, 0, ramp, 1)
                    if value[0] != 0:
                        add_outer(values, at * n, value, 0, grad, b * n, n, 1, chunk, tail)
                    at += 1

    return kernel


def _common(z: Shape, layout: Layout) -> tuple[dict[str, Shape], dict[str, int]]:
    rows, batch = table_shape(z, layout), math.prod(z[:-1])
    numbers = dict(size=math.prod(rows), k=layout.k, width=span(layout), batch=batch, d=z[-1])
    return {"z": tuple(z), "rows": rows}, numbers


@functools.lru_cache(maxsize=1024)
def _plan_indices(z: Shape, layout: Layout, room: int) -> Plan:
    if layout.k > MAX_TILES:
        raise ValueError(f"a table has at most {MAX_TILES:,} tiles, got {layout.k:,}")
    (inputs, numbers), kernel = _common(z, layout), compiled(_active_rows, *layout[:2])
    outputs: dict[str, Shape] = {"indices": (room,), "found": (1,)}
    return Plan(kernel, inputs, outputs, count=1, cost=0, turns=1, room=room, **numbers)


@functools.lru_cache(maxsize=1024)
def _plan_values(z: Shape, layout: Layout, n: int, found: int) -> Plan:
    (inputs, numbers), chunk = _common(z, layout), CHUNK // np.dtype(layout.dtype).itemsize
    kernel = compiled(_row_gradients, layout.dtype, layout.ramp, chunk, n % chunk)
    inputs |= {"grad": (*z[:-1], n), "indices": (found,)}
    cost = math.prod(z) * layout.width * (2 + n / 16)
    return Plan(kernel, inputs, {"values": (found, n)}, z[-1], cost, 1, n=n, found=found, **numbers)


def gradient_rows(host: Host, z: Array, grad: Array, table: Table, n: int) -> Rows:
    rows, layout = table
    room, found = -1, min(z.shape[-1] * layout.k, math.prod(z.shape) * layout.width)
    while found > room:  # only a NaN, which fills every tile, can make it go round again
        room = found
        listed = host.run(_plan_indices(z.shape, layout, room), z=z, rows=rows)
        (found,) = listed["found"].tolist()
    indices, plan = listed["indices"][:found], _plan_values(z.shape, layout, n, found)
    return Rows(indices, host.run(plan, z=z, grad=grad, rows=rows, indices=indices)["values"])
