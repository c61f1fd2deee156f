"""The activation and its gradient on the CPU. Each input touches only its window of tiles."""

import numpy as np

from .._table import EDGES, Table
from .runtime import Kernel, compiled, share
from .window import LANES, In, Out, clear, first_tile, flat, pull_back, span, write_values

BLOCK = 2048  # outputs zeroed at a time, so that their windows are written in the L1 cache
SHARE = 40_000  # inputs that repay waking a thread


def _forward(ramp: int, one_vector: int) -> Kernel:
    def kernel(z: In, rows: In, out: Out, k: int, width: int, start: int, stop: int) -> None:
        width = LANES if one_vector else width
        stride = EDGES + k + 1
        r = start * stride % rows.size
        zeroed = start
        for i in range(start, stop):
            first = 0
            if width < k:
                if i == zeroed:
                    zeroed += BLOCK // k + 1
                    zeroed = zeroed if zeroed < stop else stop
                    clear(out, i * k, (zeroed - i) * k)
                first = first_tile(z, i, rows, r, k - width)
            j, end = first, first + width
            if z[i] != z[i]:  # NaN fills every tile
                j, end = 0, k
            while j + LANES <= end:
                write_values(z, i, rows, r, k, j, out, i * k + j, ramp, LANES)
                j += LANES
            while j < end:
                write_values(z, i, rows, r, k, j, out, i * k + j, ramp, 1)
                j += 1
            r = r + stride if r + stride < rows.size else 0

    return kernel


def _backward(ramp: int, one_vector: int) -> Kernel:
    def kernel(
        z: In, rows: In, grad: In, out: Out, k: int, width: int, step: int, start: int, stop: int
    ) -> None:
        width = LANES if one_vector else width
        stride = EDGES + k + 1
        r = start * stride % rows.size
        for i in range(start, stop):
            j = first_tile(z, i, rows, r, k - width) if width < k else 0
            end = j + width
            out[i] = 0
            while j + LANES <= end:
                out[i] += pull_back(z, i, rows, r, k, j, grad, i * step + j, ramp, LANES)
                j += LANES
            while j < end:
                out[i] += pull_back(z, i, rows, r, k, j, grad, i * step + j, ramp, 1)
                j += 1
            r = r + stride if r + stride < rows.size else 0

    return kernel


def forward(z: np.ndarray, table: Table, threads: int | None = None) -> np.ndarray:
    """``(…, d)`` → ``(…, d·k)``, in the table's type."""
    k, width, dtype = table.k, span(table), table.rows.dtype
    out = np.empty((*z.shape[:-1], z.shape[-1] * k), dtype)
    kernel = compiled(_forward, dtype, table.ramp, width == LANES)
    args = flat(z, table), table.rows.ravel(), out.ravel(), k, width
    share(kernel, args, z.size, z.size * (k + 40) // 60 // SHARE, threads)
    return out


def backward(
    z: np.ndarray, grad: np.ndarray, table: Table, threads: int | None = None
) -> np.ndarray:
    """The gradient of ``z``, in the table's type."""
    k, width, dtype = table.k, span(table), table.rows.dtype
    out, step = np.empty(z.shape, dtype), k
    if grad.size and not any(grad.strides):  # the gradient of a sum: one number, broadcast
        grad, step = grad.flat[:k], 0
    kernel = compiled(_backward, dtype, table.ramp, width == LANES)
    args = flat(z, table), table.rows.ravel(), flat(grad, table), out.ravel(), k, width, step
    share(kernel, args, z.size, z.size * width // LANES // SHARE, threads)
    return out
