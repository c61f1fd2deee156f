"""``fta(z) @ weight`` and its gradients on the CPU, from the active tiles alone.

z is ``(ensemble, batch, d)`` and the weight ``(ensemble, d·k, n)``. Both kernels take a block of
features through the whole batch, so that its weights stay in the cache. Threads divide the batch
going forward and the features going back: no sum is shared, so no result depends on them.
"""

import math

import numpy as np

from .._reference import Array
from .._table import EDGES, Table
from .host import Host
from .jit import Kernel, Reals, compiled
from .products import add_outer, add_rows, dot, drop_zeros, write_dots, write_slopes
from .simd import stack_int32, stack_like
from .window import BLOCK, LANES, clear, is_nan, locate, next_row, pull_back, span, write_values

ENTRIES = 1024  # tiles gathered at a time, and so the widest window
NARROW = 16  # the most outputs for which a whole window of weights is one vector
CHUNK = 256  # bytes of an output row held in registers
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
        want_dw: int, want_db: int,
    ) -> None:  # fmt: skip
        firsts, values, factors = stack_int32(BLOCK), stack_like(z, LANES), stack_like(z, LANES)
        if want_db and start == 0:
            clear(db, 0, n)
            for b in range(batch):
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


class Product:
    """The kernels for one table and n outputs. Results have the table's type.

    The weight is a matrix, or has the same leading dimensions as z.
    """

    def __init__(self, table: Table, n: int) -> None:
        k, width, itemsize = table.k, span(table), table.rows.itemsize
        self.table, self.dtype, self.n = table, table.rows.dtype.name, n
        lanes = 1 if width % LANES else LANES
        columns = (0, n) if n <= NARROW else (CHUNK // itemsize, n % (CHUNK // itemsize))
        self.variant = self.dtype, table.ramp, lanes, width == lanes, *columns
        self.head = table.rows.ctypes.data, table.rows.size, k, width
        self.block = max(1, min(BLOCK, ENTRIES // width, CACHE // (k * n * itemsize)))
        self.cost = width * (1 + n / 16)  # nanoseconds per input

    def suits(self, inputs: int, forced: bool) -> bool:
        """Whether to take these kernels over the dense product.

        They win if at most half the tiles are visited, if a window of weights fits in registers,
        or if the product is too small to repay several calls. The crossover benchmark shows it.
        """
        k, width, n = *self.head[2:], self.n
        in_registers = n <= NARROW and width % LANES == 0 and n * width <= 256
        pays = k >= 2 * width or in_registers or inputs * width * n <= 1 << 21
        return width <= ENTRIES and (pays or forced)

    def forward(self, host: Host, z: Array, weight: Array, bias: Array = None) -> Array:
        *leading, d = z.shape
        dtype, count, has_bias = self.dtype, math.prod(leading), bias is not None
        out = host.empty((*leading, self.n), dtype)
        z, weight = host.contiguous(z, dtype), host.contiguous(weight, dtype)
        arrays = z, weight, host.contiguous(bias, dtype) if has_bias else out, out
        numbers = count if weight.ndim == 2 else leading[-1], d, self.n, self.block, has_bias
        kernel = compiled(_product, *self.variant)
        host.run(kernel, count, count * d * self.cost, 1, arrays, *self.head, *numbers)
        return out

    def backward(
        self, host: Host, z: Array, weight: Array, grad: Array, want_dw: bool, want_db: bool = False
    ) -> tuple[Array, Array, Array]:
        """The gradients of z, the weight and the bias; None for those not wanted."""
        shape, sizes, dtype = z.shape, weight.shape, self.dtype
        dz = host.empty(shape, dtype)  # it stands in for the others, where they go unused
        dw = host.empty(sizes, dtype) if want_dw else dz
        db = host.empty((self.n,), dtype) if want_db else dz
        arrays = *[host.contiguous(x, dtype) for x in (z, weight, grad)], dz, dw, db
        batch, d = math.prod(shape[:-1]) if len(sizes) == 2 else shape[-2], shape[-1]
        block = self.block // 2 or 1  # two matrices share the cache
        numbers = batch, d, self.n, block, want_dw, want_db
        count, kernel = math.prod(sizes[:-2]) * d, compiled(_gradients, *self.variant)
        host.run(kernel, count, 2 * count * batch * self.cost, 1, arrays, *self.head, *numbers)
        return dz, dw if want_dw else None, db if want_db else None
