"""Loops and branches that happen when a kernel runs.

Python's own happen earlier, while it is compiled: ``for n in range(3)`` writes its body out three
times, and ``for n in loop(count)`` writes it once, inside a loop.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from numba.core import cgutils

from .simd import BUILDER, Lanes, Operand, integer, minimum


class Variable:
    """A value that changes from one turn of a loop to the next."""

    def __init__(self, first: Operand) -> None:
        self._slot = cgutils.alloca_once_value(BUILDER.get(), integer(first).value)

    def get(self) -> Lanes:
        return Lanes(BUILDER.get().load(self._slot))

    def set(self, x: Operand) -> None:
        BUILDER.get().store(integer(x).value, self._slot)

    def add(self, x: Operand) -> None:
        self.set(self.get() + x)


class Span(NamedTuple):
    """Some consecutive items."""

    start: Lanes
    size: Lanes

    @property
    def stop(self) -> Lanes:
        return self.start + self.size


def when(condition: Lanes) -> contextlib.AbstractContextManager[None]:
    return BUILDER.get().if_then(condition.value)


def either(condition: Lanes) -> Iterator[bool]:
    """Write the body twice, and tell each copy whether the condition holds in it."""
    with BUILDER.get().if_else(condition.value) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def first_that_holds(count: Lanes, sizes: Sequence[int]) -> Iterator[int]:
    """Write the body once for each size. The copy for the least size that holds ``count`` runs."""
    *smaller, largest = sizes
    for is_largest in either(count > smaller[-1]) if smaller else [True]:
        yield from [largest] if is_largest else first_that_holds(count, smaller)


def as_long_as(condition: Callable[[], Lanes]) -> Iterator[None]:
    builder = BUILDER.get()
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().value, body, end)
    builder.position_at_end(body)
    yield
    builder.branch(test)
    builder.position_at_end(end)


def loop(items: Span | Operand, step: Operand = 1) -> Iterator[Lanes]:
    """Over a span, or from 0 to a count."""
    start, stop = (items.start, items.stop) if isinstance(items, Span) else (0, items)
    index = Variable(start)
    for _ in as_long_as(lambda: index.get() < stop):
        yield index.get()
        index.add(step)


def blocks(items: Span | Lanes, size: Operand) -> Iterator[Span]:
    """Over spans of this size, of which the last may be shorter."""
    stop = items.stop if isinstance(items, Span) else items
    for start in loop(items, size):
        yield Span(start, minimum(stop - start, size))


def row_parts(items: Span, length: Lanes, most: Operand) -> Iterator[tuple[Lanes, Span]]:
    """Over items that are numbered along rows of this length: a row, and up to ``most`` of it."""
    index = Variable(items.start)
    for _ in as_long_as(lambda: index.get() < items.stop):
        start = index.get() % length
        size = minimum(minimum(length - start, items.stop - index.get()), most)
        yield index.get() // length, Span(start, size)
        index.add(size)
