"""The reference on several inputs at once, so that their windows fill the widest vector.

Each window is `LANES` tiles. LLVM splits the vector where the processor has narrower ones.
"""

import numba

from ... import _reference
from ..._table import EDGES, ETA, INVERSE_ETA
from . import simd
from .simd import Lanes, Memory
from .window import LANES, row_after

VECTOR = 64  # bytes
AHEAD = 128  # inputs


def _windows(
    rows: Memory, r: Lanes, k: Lanes, size: Lanes, firsts: Memory, ramp: int, shared: int, pack: int
) -> tuple[list[Lanes], _reference.Tiles]:
    """The first tile of each input's window, and all their tiles. ``shared`` means one row."""
    starts, own = [firsts[n] for n in range(pack)], []
    for _ in range(pack):
        own.append(rows if shared else rows + r)
        r = row_after(r, k, size)

    def edges(side: int) -> Lanes:
        return simd.join([(own[n] + starts[n] + EDGES + side).load(LANES) for n in range(pack)])

    def column(c: Lanes | int) -> Lanes:
        return rows[c] if shared else simd.join([(row + c).load(1).repeat(LANES) for row in own])

    eta, inverse = column(ETA), column(INVERSE_ETA)
    return starts, _reference.Tiles(edges(0), edges(1), column(k + EDGES), eta, inverse, ramp)


@simd.inline(returns=numba.boolean, constants=3)
def write_windows(
    z: Memory, i: Lanes, rows: Memory, r: Lanes, k: Lanes, size: Lanes, firsts: Memory, at: Lanes,
    out: Memory, ramp: int, shared: int, pack: int,
) -> Lanes:  # fmt: skip
    """Store the windows of ``pack`` inputs from ``z[i]`` on, and tell whether any is NaN."""
    starts, tiles = _windows(rows, r, k, size, firsts + at, ramp, shared, pack)
    inputs = (z + i).load(pack)
    values = _reference.values(simd, inputs.repeat(LANES), tiles)
    for n, j in enumerate(starts):
        (out + (i + n) * k + j).store(values.pick(range(n * LANES, (n + 1) * LANES)))
    return simd.isnan(inputs).any()


@simd.inline(constants=3)
def pull_windows(
    z: Memory, i: Lanes, rows: Memory, r: Lanes, k: Lanes, size: Lanes, firsts: Memory, at: Lanes,
    grad: Memory, step: Lanes, out: Memory, ramp: int, shared: int, pack: int,
) -> None:  # fmt: skip
    """Store the gradients of ``pack`` inputs. Their incoming ones lie ``step`` apart."""
    starts, tiles = _windows(rows, r, k, size, firsts + at, ramp, shared, pack)
    incoming = simd.join([(grad + (i + n) * step + j).load(LANES) for n, j in enumerate(starts)])
    for n in range(pack):  # the processor does not foresee reads with gaps between them
        (grad + (i + n + AHEAD) * step + starts[n]).prefetch()
    terms = _reference.times_slopes(simd, (z + i).load(pack).repeat(LANES), tiles, incoming)
    (out + i).store(terms.sums(pack))
