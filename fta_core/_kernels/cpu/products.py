"""Building blocks that multiply tiles by rows of a weight matrix with n columns.

A wide matrix goes a row at a time: ``chunk`` columns to a vector, then the ``tail``. In a narrow
one (``chunk`` is 0, and ``tail`` is n), a window's rows are adjacent and make a single vector.
"""

from collections.abc import Callable

from . import simd
from .jit import Integers, Reals, helper
from .simd import Lanes, Memory

CHUNK = 256  # bytes of a row that are held in registers


def _by_columns(n: Lanes, chunk: int, tail: int, step: Callable[[Lanes, int], None]) -> None:
    """Call ``step(first column, columns)`` across a row."""
    if chunk:
        simd.each(n // chunk, lambda c: step(c * chunk, chunk))
    if tail:
        step(n - tail, tail)


@helper
def drop_zeros(values: Reals, firsts: Integers, count: int, lanes: int, picks: Integers) -> int:
    """Pack the non-zero values of ``count`` vectors, and list their tiles, without a branch."""
    kept = 0
    for v in range(count):
        for t in range(lanes):
            value = values[v * lanes + t]
            values[kept], picks[kept] = value, firsts[v] + t
            kept += value != 0
    return kept


@simd.inline(constants=3)
def add_rows(
    out: Memory, at: Lanes, weight: Memory, corner: Lanes, n: Lanes,
    picks: Memory, values: Memory, count: Lanes, rows: int, chunk: int, tail: int,
) -> None:  # fmt: skip
    """``out[at:] += Σ values[v] · weight[picks[v]]``, ``rows`` at a time, summed in registers."""

    def add(c: Lanes, columns: int) -> None:
        def step(v: Lanes, total: Lanes) -> Lanes:
            weights = (weight + corner + c + picks[v] * n).load(rows * columns)
            return simd.multiply_add((values + v * rows).load(rows).repeat(columns), weights, total)

        total = simd.fold(count, out.zeros(rows * columns), step)
        parts = [total.pick(range(t * columns, (t + 1) * columns)) for t in range(rows)]
        (out + at + c).store(sum(parts, (out + at + c).load(columns)))

    _by_columns(n, chunk, tail, add)


@simd.inline(constants=3)
def add_outer(
    out: Memory, at: Lanes, values: Memory, t: Lanes, grad: Memory, g: Lanes, n: Lanes,
    rows: int, chunk: int, tail: int,
) -> None:  # fmt: skip
    """``out[at:] += values[t : t + rows] ⊗ grad[g:]``."""
    left = (values + t).load(rows)

    def add(c: Lanes, columns: int) -> None:
        right, place = (grad + g + c).load(columns).tile(rows), out + at + c
        place.store(simd.multiply_add(left.repeat(columns), right, place.load(rows * columns)))

    _by_columns(n, chunk, tail, add)


@simd.inline(returns="real", constants=2)
def dot(
    weight: Memory, at: Lanes, grad: Memory, g: Lanes, n: Lanes, chunk: int, tail: int
) -> Lanes:
    """``weight[at:] · grad[g:]`` over one row of a wide matrix."""
    left, right, part = weight + at, grad + g, max(chunk // 2, 1)

    def step(c: Lanes, total: Lanes) -> Lanes:
        return simd.multiply_add((left + c * part).load(part), (right + c * part).load(part), total)

    total = simd.fold((n - tail) // part, weight.zeros(part), step).sum()
    if tail:
        total += ((left + (n - tail)).load(tail) * (right + (n - tail)).load(tail)).sum()
    return total


@simd.inline(constants=2)
def write_dots(
    out: Memory, weight: Memory, at: Lanes, grad: Memory, g: Lanes, rows: int, n: int
) -> None:
    """``out[t] = weight[at + t·n:] · grad[g:]`` for ``rows`` rows of a narrow matrix."""
    terms = (weight + at).load(rows * n) * (grad + g).load(n).tile(rows)
    out.store(terms.sums(rows))
