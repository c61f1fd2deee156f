"""``fta(z) @ weight`` and its gradients on the CPU, from the active tiles alone.

z is ``(ensemble, batch, d)`` and the weight ``(ensemble, d·k, n)``. Both kernels take a block of
features through the whole batch, so that its weights stay in the cache. Threads divide the batch
going forward and the features going back: no sum is shared, so no result depends on them.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..._table import EDGES, Layout, Table
from ..._types import Array, Impl, Shape
from ..interface import Gradients, Wanted, table_shape
from .jit import Kernel, Reals, compiled
from .launch import Host, Plan
from .products import CHUNK, add_outer, add_rows, dot, drop_zeros, write_dots
from .rows import gradient_rows
from .simd import stack_int32, stack_like
from .window import (
    BLOCK,
    LANES,
    clear,
    first_tile,
    is_nan,
    locate,
    next_row,
    prefetch,
    pull_back,
    span,
    write_slopes,
    write_values,
)

ENTRIES = 1024  # tiles gathered at a time, and so the widest window
NARROW = 16  # the most outputs for which a whole window of weights is one vector
AHEAD = 4  # features whose weights are fetched before they are needed
CACHE = 1 << 18  # bytes of weights per block of features


def _product(ramp: int, lanes: int, vectors: int, chunk: int, tail: int) -> Kernel:
    def kernel(
        start: int, stop: int, z: Reals, weight: Reals, bias: Reals, out: Reals,
        rows: Reals, size: int, k: int, width: int, batch: int, d: int, n: int, block: int,
        has_bias: int,
    ) -> None:  # fmt: skip
        firsts, values = stack_int32(BLOCK), stack_like(z, ENTRIES)
        tiles, picks = stack_int32(ENTRIES), stack_int32(ENTRIES)
        for b in range(start, stop):
            for c in range(n):
                out[b * n + c] = bias[c] if has_bias else 0
        while start < stop:
            member = start // batch
            end = min((member + 1) * batch, stop)
            for base in range(0, d, block):
                count, corner = min(block, d - base), (member * d + base) * k * n
                first_row = base * (EDGES + k + 1) % size
                if batch == 1:  # no other example will have fetched these weights
                    for f in range(base + AHEAD, min(base + AHEAD + count, d)):
                        r = f * (EDGES + k + 1) % size
                        j = first_tile(z, start * d + f, rows, r, k - width)
                        prefetch(weight, ((member * d + f) * k + j) * n, (width - 1) * n)
                for b in range(start, end):
                    i, r, v = b * d + base, first_row, 0
                    locate(z, i, count, rows, r, k, size, k - width, firsts)
                    for f in range(count):
                        j = firsts[f]
                        for _ in range(vectors or width // lanes):
                            write_values(z, i + f, rows, r, k, j, values, v * lanes, ramp, lanes)
                            tiles[v] = f * k + j
                            v, j = v + 1, j + lanes
                        r = next_row(r, k, size)
                    if chunk:
                        v = drop_zeros(values, tiles, v, lanes, picks)
                        add_rows(out, b * n, weight, corner, n, picks, values, v, 1, chunk, tail)
                    else:
                        add_rows(out, b * n, weight, corner, n, tiles, values, v, lanes, 0, tail)
            start = end

    return kernel


def _gradients(ramp: int, lanes: int, vectors: int, chunk: int, tail: int) -> Kernel:
    def kernel(
        start: int, stop: int, z: Reals, weight: Reals, grad: Reals,
        dz: Reals, dw: Reals, db: Reals,
        rows: Reals, size: int, k: int, width: int, batch: int, d: int, n: int, block: int,
        want_dw: int, db_rows: int,
    ) -> None:  # fmt: skip
        firsts, values, factors = stack_int32(BLOCK), stack_like(z, LANES), stack_like(z, LANES)
        if db_rows >= 0 and start == 0:
            clear(db, 0, n)
            for b in range(db_rows):
                for c in range(n):
                    db[c] += grad[b * n + c]
        while start < stop:
            member, base = start // d, start % d
            count = min(block, d - base, stop - start)
            first_row = base * (EDGES + k + 1) % size
            clear(dw, start * k * n * want_dw, count * k * n * want_dw)
            for b in range(member * batch, (member + 1) * batch):
                r, g = first_row, b * n
                locate(z, b * d + base, count, rows, r, k, size, k - width, firsts)
                for f in range(count):
                    i, corner, j = b * d + base + f, (start + f) * k * n, firsts[f]
                    total = np.float32(0)
                    for _ in range(vectors or width // lanes):
                        at = corner + j * n
                        write_values(z, i, rows, r, k, j, values, 0, ramp, lanes)
                        if chunk:
                            write_slopes(z, i, rows, r, k, j, factors, ramp, lanes)
                            for t in range(lanes):
                                if want_dw and values[t] != 0:
                                    add_outer(dw, at, values, t, grad, g, n, 1, chunk, tail)
                                if factors[t] != 0:
                                    total += factors[t] * dot(weight, at, grad, g, n, chunk, tail)
                                at += n
                        else:
                            write_dots(factors, weight, at, grad, g, lanes, tail)
                            total += pull_back(z, i, rows, r, k, j, factors, 0, ramp, lanes)
                            if want_dw:
                                add_outer(dw, at, values, 0, grad, g, n, lanes, 0, tail)
                        j += lanes
                    dz[i] = total
                    if want_dw and is_nan(z, i):  # it fills every tile
                        for at in range(corner, corner + k * n):
                            dw[at] = z[i]
                    r = next_row(r, k, size)
            start += count

    return kernel


def obstacle(layout: Layout, z: Shape, n: int, dtype: str, impl: Impl) -> str:
    """Why to take the dense product for n outputs of this working type, or nothing.

    The kernels win if at most half the tiles are visited, if a window of weights fits in registers,
    or if the product is too small to repay several calls. The crossover benchmark shows it.
    """
    width = span(layout)
    if not (n and z[-1] and dtype == layout.dtype and width <= ENTRIES):
        return (
            "the sparse product needs a weight that is not empty, one working type, "
            f"and at most {ENTRIES:,} active tiles per input"
        )
    in_registers = n <= NARROW and width % LANES == 0 and n * width <= 256
    pays = layout.k >= 2 * width or in_registers or math.prod(z) * width * n <= 1 << 21
    return "" if pays or impl == "kernel" else "the dense product is faster"


class _Sizes:
    """What both passes derive from z's shape. The weight is a matrix, or one per matrix of z."""

    def __init__(self, z: Shape, weight: Shape, layout: Layout) -> None:
        k, width, d, n = layout.k, span(layout), z[-1], weight[-1]
        ensemble, rows = z[:-2] if len(weight) > 2 else (), table_shape(z, layout)
        self.layout, self.members, self.examples = layout, math.prod(ensemble), math.prod(z[:-1])
        self.inputs = {"z": tuple(z), "weight": (*ensemble, d * k, n), "rows": rows}
        self.out = *z[:-1], n
        batch = z[-2] if ensemble else self.examples
        self.numbers = dict(size=math.prod(rows), k=k, width=width, batch=batch, d=d, n=n)
        self.cost = math.prod(z) * width * (1 + n / 16)

        itemsize, lanes = np.dtype(layout.dtype).itemsize, 1 if width % LANES else LANES
        columns = (0, n) if n <= NARROW else (CHUNK // itemsize, n % (CHUNK // itemsize))
        self.constants = layout.ramp, lanes, width == lanes, *columns
        self.block = max(1, min(BLOCK, ENTRIES // width, CACHE // (k * n * itemsize)))

    def plan(
        self, make: Callable[..., Kernel], inputs: dict[str, Shape], outputs: dict[str, Shape],
        count: int, passes: int, **numbers: int,
    ) -> Plan:  # fmt: skip
        """``passes`` counts the matrices of the weight's size that share the time and the cache."""
        dtype, block = self.layout.dtype, self.block // passes or 1
        return Plan(
            compiled(make, dtype, *self.constants), self.inputs | inputs, outputs,
            count, passes * self.cost, turns=1, block=block, **self.numbers, **numbers,
        )  # fmt: skip


@functools.lru_cache(maxsize=1024)
def plan_forward(z: Shape, weight: Shape, layout: Layout, has_bias: bool) -> Plan:
    sizes = _Sizes(z, weight, layout)
    bias = {"bias": sizes.out[-1:]} if has_bias else {}
    return sizes.plan(_product, bias, {"out": sizes.out}, sizes.examples, 1, has_bias=has_bias)


@functools.lru_cache(maxsize=1024)
def plan_backward(z: Shape, weight: Shape, layout: Layout, wanted: Wanted) -> Plan:
    sizes, outputs = _Sizes(z, weight, layout), {"dz": tuple(z)}
    want_dw = wanted.weight and not wanted.sparse
    if want_dw:
        outputs["dw"] = sizes.inputs["weight"]
    if wanted.bias:
        outputs["db"] = sizes.out[-1:]
    numbers = dict(want_dw=want_dw, db_rows=sizes.examples if wanted.bias else -1)
    return sizes.plan(_gradients, {"grad": sizes.out}, outputs, sizes.members * z[-1], 2, **numbers)


class Linear:
    """Results have the table's type."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def forward(self, z: Array, weight: Array, bias: Array | None, table: Table) -> Array:
        plan = plan_forward(z.shape, weight.shape, table.layout, bias is not None)
        return self.host.run(plan, z=z, weight=weight, bias=bias, rows=table.rows)["out"]

    def backward(
        self, z: Array, weight: Array, grad: Array, table: Table, wanted: Wanted
    ) -> Gradients:
        plan = plan_backward(z.shape, weight.shape, table.layout, wanted)
        found = self.host.run(plan, z=z, weight=weight, grad=grad, rows=table.rows)
        if wanted.bias and not plan.count:  # an empty ensemble, so the kernel had nothing to do
            found["db"][...] = 0
        if wanted.weight and wanted.sparse:
            found["dw"] = gradient_rows(self.host, z, grad, table, weight.shape[-1])
        return Gradients(found["dz"], found.get("dw"), found.get("db"))
