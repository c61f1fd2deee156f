"""Explicit SIMD, as Numba's own vectoriser gives up on loops as short as a window of tiles.

A kernel is a Python function that runs once, while Numba compiles. Its numbers are `Lanes`, whose
operators emit LLVM instructions, and this module is their Array API namespace, so it can call the
reference. LLVM lowers the vectors for whatever processor it finds.
"""

import contextvars
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Union

from llvmlite import ir

INT32, INT64 = ir.IntType(32), ir.IntType(64)

# Where the instructions go. `jit` sets it.
BUILDER: contextvars.ContextVar[ir.IRBuilder] = contextvars.ContextVar("builder")

Operand = Union["Lanes", float]


def _operator(real: str, integer: str, flip: bool = False) -> Callable[..., "Lanes"]:
    def emit(self: "Lanes", other: Operand) -> "Lanes":
        a, b = _of_one_type(other, self) if flip else _of_one_type(self, other)
        return Lanes(getattr(BUILDER.get(), integer if _is_integer(a.type) else real)(a, b))

    return emit


def _comparison(symbol: str) -> Callable[..., "Lanes"]:
    def emit(self: "Lanes", other: Operand) -> "Lanes":
        (a, b), builder = _of_one_type(self, other), BUILDER.get()
        compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return Lanes((builder.icmp_signed if _is_integer(a.type) else compare)(symbol, a, b))

    return emit


class Lanes:
    """A scalar or a vector in a register. Scalars and Python numbers broadcast."""

    def __init__(self, value: ir.Value) -> None:
        self.value, self.size = value, getattr(value.type, "count", 0)  # 0 for a scalar

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", flip=True)
    __truediv__, __floordiv__ = _operator("fdiv", ""), _operator("", "sdiv")
    __mod__, __rshift__ = _operator("", "srem"), _operator("", "ashr")
    __and__, __or__ = _operator("", "and_"), _operator("", "or_")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Lanes":
        return Lanes(BUILDER.get().fneg(self.value))

    def __invert__(self) -> "Lanes":
        return self == 0

    def __bool__(self) -> bool:
        raise TypeError("this value is known only when the kernel runs: use `when` or `where`")

    def __getitem__(self, lane: int) -> "Lanes":
        return Lanes(BUILDER.get().extract_element(self.value, INT32(lane)))

    def to(self, element: ir.Type) -> "Lanes":
        """In another type. Real numbers are truncated, and true becomes 1."""
        builder, own = BUILDER.get(), element_of(self.value.type)
        if own == element:
            return self
        if not _is_integer(own):
            convert = builder.fptosi
        elif not _is_integer(element):
            convert = builder.uitofp if own.width == 1 else builder.sitofp
        else:  # no kernel widens a negative number
            convert = builder.zext if own.width < element.width else builder.trunc
        return Lanes(
            convert(self.value, ir.VectorType(element, self.size) if self.size else element)
        )

    def pick(self, lanes: Sequence[int], other: "Lanes | None" = None) -> "Lanes":
        """Some lanes of this vector, followed by ``other`` if there is one."""
        mask = ir.VectorType(INT32, len(lanes))(list(lanes))
        second = self if other is None else other
        return Lanes(BUILDER.get().shuffle_vector(self.value, second.value, mask))

    def repeat(self, times: int) -> "Lanes":
        return self.pick([lane for lane in range(self.size) for _ in range(times)])

    def sums(self, parts: int) -> "Lanes":
        """The sum of each of ``parts`` equal runs of lanes, halves first."""
        terms, run, odd_ones = self, self.size // parts, []
        while run > 1:
            if run % 2:
                odd_ones.append(terms.pick(range(run - 1, parts * run, run)))
            left = [part * run + lane for part in range(parts) for lane in range(run // 2)]
            terms, run = terms.pick(left) + terms.pick([n + run // 2 for n in left]), run // 2
        return total([terms, *odd_ones])

    def any(self) -> "Lanes":
        return Lanes(BUILDER.get().bitcast(self.value, ir.IntType(self.size))) != 0

    def count(self) -> "Lanes":
        """How many lanes are true, as a vector of one lane."""
        builder = BUILDER.get()
        found = Lanes(builder.ctpop(builder.bitcast(self.value, ir.IntType(self.size)))).to(INT32)
        return Lanes(builder.bitcast(found.value, ir.VectorType(INT32, 1)))


def where(condition: Lanes, a: Operand, b: Operand) -> Lanes:
    return Lanes(BUILDER.get().select(condition.value, *_of_one_type(a, b, condition.size)))


def isnan(x: Lanes) -> Lanes:
    return x != x


def zeros_like(x: Lanes) -> Lanes:
    return Lanes(_of_one_type(x, 0)[1])


def ones_like(x: Lanes) -> Lanes:
    return Lanes(_of_one_type(x, 1)[1])


def minimum(a: Lanes, b: Operand) -> Lanes:
    return where(a < b, a, b)


def total(terms: Sequence[Lanes]) -> Lanes:
    return functools.reduce(operator.add, terms)


def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """``a·b + c``, fused if the processor can."""
    product = BUILDER.get().fmul(*_of_one_type(a, b), flags=["contract"])
    return Lanes(BUILDER.get().fadd(product, c.value, flags=["contract"]))


def dot(a: Sequence[Lanes], b: Sequence[Lanes]) -> Lanes:
    """The sum of the products, lane by lane."""
    terms = a[0] * b[0]
    for left, right in zip(a[1:], b[1:], strict=True):
        terms = multiply_add(left, right, terms)
    return terms


def integer(x: Operand) -> Lanes:
    return x if isinstance(x, Lanes) else Lanes(INT64(x))


def arange(size: int) -> Lanes:
    return Lanes(ir.VectorType(INT32, size)(list(range(size))))


def cycle(start: Lanes, period: Lanes, size: int) -> Lanes:
    """``(start + arange(size)) % period``. Processors cannot divide vectors of integers."""
    turns = ((arange(size).to(ir.FloatType()) + 0.5) / period.to(ir.FloatType())).to(INT32)
    found = arange(size) - turns * period + start % period
    return where(found < period, found, found - period)


def join(parts: Sequence[Lanes]) -> Lanes:
    """Vectors of one length, end to end. Their number is a power of two."""
    if len(parts) == 1:
        return parts[0]
    a, b = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    return a.pick(range(2 * a.size), b)


def unzip(vectors: Sequence[Lanes]) -> list[Lanes]:
    """Read the vectors end to end, and deal their lanes out in turn to as many new ones."""
    count, size = len(vectors), vectors[0].size
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [a.pick(range(side, 2 * size, 2), b) for side in (0, 1) for a, b in pairs]
    return list(vectors)


def element_of(kind: ir.Type) -> ir.Type:
    return getattr(kind, "element", kind)


def _is_integer(kind: ir.Type) -> bool:
    return isinstance(element_of(kind), ir.IntType)


def _of_one_type(a: Operand, b: Operand, size: int = 0) -> list[ir.Value]:
    """Two operands as LLVM values of one type: that of the longer, or else of the first."""
    known = [x for x in (a, b) if isinstance(x, Lanes)] or [integer(a)]
    model = max(known, key=lambda x: x.size)
    element, size, builder = element_of(model.value.type), max(size, model.size), BUILDER.get()
    values = []
    for x in a, b:
        x = x.to(element) if isinstance(x, Lanes) else Lanes(element(x))
        if size and not x.size:
            one = builder.insert_element(ir.VectorType(element, 1)(None), x.value, INT32(0))
            x = Lanes(one).repeat(size)
        values.append(x.value)
    return values
