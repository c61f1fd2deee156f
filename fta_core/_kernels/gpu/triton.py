"""The activation and its gradient in Triton. _table.py describes `rows`, geometry.py the grid."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ... import _reference, _table
from ..._table import Layout, Table
from ..interface import tiled_shape
from ..storage import check_storage
from . import geometry
from .checks import check_arrays

CONTINUOUS, ONE_HOT = tl.constexpr(_reference.CONTINUOUS), tl.constexpr(_reference.ONE_HOT)
ETA, INVERSE_ETA = tl.constexpr(_table.ETA), tl.constexpr(_table.INVERSE_ETA)
ORIGIN, SCALE = tl.constexpr(_table.ORIGIN), tl.constexpr(_table.SCALE)
EDGES, STEPS = tl.constexpr(_table.EDGES), tl.constexpr(geometry.STEPS)

OPTIONS = {"num_warps": geometry.THREADS // 32, "enable_fp_fusion": False}
_empty = Tensor.new_empty


@triton.jit
def _distance(z: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    d = tl.maximum(left - z, z - right)
    return tl.where(d > 0, d, 0.0)  # 0 for NaN, as in the reference


@triton.jit
def _at_most(n: tl.tensor, limit: tl.constexpr) -> tl.tensor:
    return tl.maximum(tl.minimum(n, limit), 0).to(tl.int32)


@triton.jit
def _row(rows: tl.tensor, i: tl.tensor, ROWS: tl.constexpr, K: tl.constexpr) -> tl.tensor:
    if ROWS > 1:
        rows += (i % ROWS).to(tl.int64) * (EDGES + K + 1)
    return rows


@triton.jit(do_not_specialize=["count"])
def forward_kernel(
    inputs: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    RAMP: tl.constexpr,
    ROWS: tl.constexpr,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    first = tl.program_id(0).to(tl.int64) * BLOCK
    stride = tl.num_programs(0).to(tl.int64) * BLOCK
    lanes = tl.arange(0, BLOCK)
    within = (first % K).to(tl.uint32) + lanes.to(tl.uint32)  # lanes count in 32 bits, from `first`
    i, j = (within // K).to(tl.int32), (within % K).to(tl.int32)

    # All loads come before any store, so that their latencies overlap.
    zs = ()  # type: tuple
    for step in tl.static_range(STEPS):
        base = first // K + step * ((stride + K - 1) // K)
        zs += (tl.load(inputs + base + i, i < _at_most(count - base, BLOCK + 1)),)

    row = _row(rows, (first // K % ROWS).to(tl.int32) + i, ROWS, K)
    left, right = tl.load(row + EDGES + j), tl.load(row + EDGES + j + 1)
    eta, inverse, high = tl.load(row + ETA), tl.load(row + INVERSE_ETA), tl.load(row + EDGES + K)
    for step in tl.static_range(STEPS):
        z = zs[step].to(left.dtype)
        d, peak = _distance(z, left, right), tl.where(z != z, z, 1.0)
        if RAMP == CONTINUOUS:
            value = tl.where(d > 0, tl.where(d < eta, (eta - d) * inverse, 0.0), peak)
        else:
            value = tl.where(d <= eta, peak - d, 0.0)
        if RAMP == ONE_HOT:
            value = tl.where((z == right) & (z != high), 0.0, value)

        at = first + step * stride
        if at + BLOCK <= count * K:  # a mask would narrow the stores
            tl.store(out + at + lanes, value)
        else:
            tl.store(out + at + lanes, value, lanes < _at_most(count * K - at, BLOCK))


@triton.jit(do_not_specialize=["count"])
def backward_kernel(
    inputs: tl.tensor,
    grad: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    RAMP: tl.constexpr,
    ROWS: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = _row(rows, i, ROWS, K)
    eta, inverse = tl.load(row + ETA), tl.load(row + INVERSE_ETA)
    z = tl.load(inputs + i, i < count).to(eta.dtype)
    start = (z - tl.load(row + ORIGIN)) * tl.load(row + SCALE)
    first = tl.minimum(tl.where(start > 0, start, 0.0), K - WIDTH).to(tl.int32)

    total = tl.zeros_like(z)
    for n in tl.range(WIDTH, loop_unroll_factor=4):
        left = tl.load(row + EDGES + first + n)
        d = _distance(z, left, tl.load(row + EDGES + first + n + 1))
        sloped = (i < count) & (d > 0) & (d < eta if RAMP == CONTINUOUS else d <= eta)
        term = tl.load(grad + i * K + first + n, sloped, 0.0).to(z.dtype)
        if RAMP == CONTINUOUS:
            term *= inverse
        total += tl.where(z < left, term, -term)
    tl.store(out + i, total, i < count)


def constants(layout: Layout) -> dict[str, int]:
    return {"RAMP": layout.ramp, "ROWS": layout.rows, "K": layout.k}


def forward(z: Tensor, table: Table) -> Tensor:
    """Launch on the current stream of z's device."""
    check_arrays(z, None, table)
    out, size = _empty(z, tiled_shape(z.shape, table.layout)), z.element_size()
    if blocks := geometry.forward_blocks(out.numel(), size, table.layout):
        with torch.cuda.device(z.device):
            forward_kernel[(blocks,)](
                inputs=_plain(z),
                rows=_plain(table.rows),
                out=out,
                count=z.numel(),
                BLOCK=geometry.THREADS * geometry.STORE // size,
                **constants(table.layout),
                **OPTIONS,
            )
    return out


def backward(z: Tensor, grad: Tensor, table: Table) -> Tensor:
    check_arrays(z, grad, table)
    out = _empty(z, z.shape)
    if blocks := geometry.backward_blocks(z.numel()):
        with torch.cuda.device(z.device):
            backward_kernel[(blocks,)](
                inputs=_plain(z),
                grad=_plain(grad),
                rows=_plain(table.rows),
                out=out,
                count=z.numel(),
                WIDTH=table.layout.width,
                BLOCK=geometry.THREADS,
                **constants(table.layout),
                **OPTIONS,
            )
    return out


def _plain(x: Tensor) -> Tensor:
    check_storage(x)
    return x.detach().resolve_neg().contiguous()
