"""Explicit SIMD for Numba, whose own vectoriser gives up on loops as short as a window of tiles.

A function under `@inline` runs once, at compile time. Its numbers are `Lanes`, whose operators emit
LLVM instructions, and this module is their Array API namespace, so it can call the reference.
LLVM lowers the vectors for whatever processor it finds.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Union

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

_I32, _I64 = ir.IntType(32), ir.IntType(64)

Operand = Union["Lanes", float]
Values = Sequence[ir.Value]
Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # its type, and what generates its code


def _operator(real: str, integer: str = "", flip: bool = False) -> Callable[..., "Lanes"]:
    def emit(self: "Lanes", other: Operand) -> "Lanes":
        a, b = _align(other, self) if flip else _align(self, other)
        name = integer if isinstance(_element(a), ir.IntType) else real
        return self.new(getattr(self.builder, name)(a, b))

    return emit


def _comparison(op: str) -> Callable[..., "Lanes"]:
    def emit(self: "Lanes", other: Operand) -> "Lanes":
        a, b = _align(self, other)
        if isinstance(_element(a), ir.IntType):
            return self.new(self.builder.icmp_signed(op, a, b))
        compare = self.builder.fcmp_unordered if op == "!=" else self.builder.fcmp_ordered
        return self.new(compare(op, a, b))

    return emit


class Lanes:
    """A scalar or a vector in a register. Scalars and Python numbers broadcast."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def new(self, value: ir.Value) -> "Lanes":
        return Lanes(self.builder, value)

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv")
    __floordiv__ = _operator("", "sdiv")
    __mod__ = _operator("", "srem")
    __rshift__ = _operator("", "ashr")
    __and__, __or__ = _operator("", "and_"), _operator("", "or_")
    __lt__, __le__, __gt__ = _comparison("<"), _comparison("<="), _comparison(">")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Lanes":
        return self.new(self.builder.fneg(self.value))

    def truncate(self) -> "Lanes":
        return self.new(self.builder.fptosi(self.value, _I32))

    def to_real(self, like: "Lanes") -> "Lanes":
        kind = like.value.type if hasattr(self.value.type, "count") else _element(like.value)
        return self.new(self.builder.sitofp(self.value, kind))

    def to_int32(self) -> "Lanes":
        return self.new(self.builder.trunc(self.value, _I32))

    def count_up(self, lanes: int) -> "Lanes":
        """This integer and the ones after it, as a vector."""
        return self + self.new(ir.VectorType(self.value.type, lanes)(list(range(lanes))))

    def bit_length(self) -> "Lanes":
        zeros = self.builder.ctlz(self.value, cgutils.false_bit)
        return self.new(self.builder.sub(self.value.type(self.value.type.width), zeros))

    def sum(self) -> "Lanes":
        """Add the lanes up, halves first, in the same order on every processor."""
        return self.new(self.builder.extract_element(self.sums(1).value, _I32(0)))

    def sums(self, parts: int) -> "Lanes":
        """The sum of each of ``parts`` equal runs of lanes. An odd lane out is added last."""
        terms, n, odd = self, self.value.type.count // parts, []
        while n > 1:
            half = n // 2
            if n % 2:
                odd.append(terms.pick(range(n - 1, parts * n, n)))
            left = [part * n + c for part in range(parts) for c in range(half)]
            terms, n = terms.pick(left) + terms.pick([c + half for c in left]), half
        return sum(odd, terms)

    def any(self) -> "Lanes":
        bits = ir.IntType(self.value.type.count)
        return self.new(self.builder.bitcast(self.value, bits)) != 0

    def pick(self, lanes: Sequence[int]) -> "Lanes":
        mask = ir.VectorType(_I32, len(lanes))(list(lanes))
        return self.new(self.builder.shuffle_vector(self.value, self.value, mask))

    def repeat(self, times: int) -> "Lanes":
        return self.pick([i for i in range(self.value.type.count) for _ in range(times)])

    def tile(self, times: int) -> "Lanes":
        return self.pick(list(range(self.value.type.count)) * times)


class Memory:
    """A place in a contiguous array. Nothing checks bounds."""

    def __init__(self, builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type) -> None:
        self.builder, self.pointer, self.element = builder, pointer, element
        self.itemsize = 4 if element in (ir.FloatType(), _I32) else 8

    def __add__(self, offset: "Lanes | int") -> "Memory":
        index = offset.value if isinstance(offset, Lanes) else _I64(offset)
        return Memory(self.builder, self.builder.gep(self.pointer, [index]), self.element)

    def __getitem__(self, offset: "Lanes | int") -> Lanes:
        value = self.builder.load((self + offset).pointer, align=1)
        return Lanes(self.builder, self.builder.sext(value, _I64) if value.type == _I32 else value)

    def load(self, lanes: int) -> Lanes:
        kind = ir.VectorType(self.element, lanes).as_pointer()
        return Lanes(
            self.builder, self.builder.load(self.builder.bitcast(self.pointer, kind), align=1)
        )

    def store(self, x: Lanes) -> None:
        self.builder.store(
            x.value, self.builder.bitcast(self.pointer, x.value.type.as_pointer()), 1
        )

    def load_where(self, mask: Lanes) -> Lanes:
        """Lanes outside the mask are 0, and their memory is not touched."""
        empty = self.zeros(mask.value.type.count).value
        arguments = [self.pointer, _I32(1), mask.value, empty]
        return mask.new(self._call(f"masked.load.{_suffix(empty)}.p0", empty.type, arguments))

    def store_where(self, mask: Lanes, x: Lanes) -> None:
        arguments = [x.value, self.pointer, _I32(1), mask.value]
        self._call(f"masked.store.{_suffix(x.value)}.p0", ir.VoidType(), arguments)

    def gather(self, offsets: Lanes) -> Lanes:
        """The numbers at a vector of offsets."""
        found = self.zeros(offsets.value.type.count).value
        for lane in map(_I32, range(offsets.value.type.count)):
            offset = offsets.new(self.builder.extract_element(offsets.value, lane))
            found = self.builder.insert_element(found, self[offset].value, lane)
        return offsets.new(found)

    def _call(self, name: str, result: ir.Type, arguments: Values) -> ir.Value:
        kind = ir.FunctionType(result, [x.type for x in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def prefetch(self) -> None:
        """Ask for this place ahead of time. It need not exist."""
        byte = self.builder.bitcast(self.pointer, cgutils.voidptr_t)
        self._call("prefetch.p0", ir.VoidType(), [byte, _I32(0), _I32(3), _I32(1)])  # read, keep

    def zeros(self, lanes: int) -> Lanes:
        return Lanes(self.builder, ir.VectorType(self.element, lanes)(None))

    def clear(self, count: Lanes) -> None:
        cgutils.memset(self.builder, self.pointer, (count * self.itemsize).value, 0)


def where(condition: Lanes, a: Operand, b: Operand) -> Lanes:
    lanes = getattr(condition.value.type, "count", 0)
    return condition.new(condition.builder.select(condition.value, *_align(a, b, lanes)))


def join(parts: Sequence[Lanes]) -> Lanes:
    """Vectors of one length, end to end. Their number is a power of two."""
    if len(parts) == 1:
        return parts[0]
    a, b = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    lanes = list(range(2 * a.value.type.count))
    return a.new(a.builder.shuffle_vector(a.value, b.value, ir.VectorType(_I32, len(lanes))(lanes)))


def isnan(x: Lanes) -> Lanes:
    return x != x


def ones_like(x: Lanes) -> Lanes:
    return x.new(_align(x, 1.0)[1])


def zeros_like(x: Lanes) -> Lanes:
    return x.new(_align(x, 0.0)[1])


def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """``a·b + c``, fused if the processor can."""
    product = a.builder.fmul(a.value, b.value, flags=["contract"])
    return a.new(a.builder.fadd(product, c.value, flags=["contract"]))


def fold(count: Lanes, total: Lanes, step: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """A run-time loop: ``for n in range(count): total = step(n, total)``."""
    builder = count.builder
    slot = cgutils.alloca_once_value(builder, total.value)
    with cgutils.for_range(builder, count.value) as loop:
        builder.store(step(count.new(loop.index), count.new(builder.load(slot))).value, slot)
    return count.new(builder.load(slot))


def each(count: Lanes, step: Callable[[Lanes], None]) -> None:
    """A run-time loop: ``for n in range(count): step(n)``."""
    with cgutils.for_range(count.builder, count.value) as loop:
        step(count.new(loop.index))


def _suffix(vector: ir.Value) -> str:
    """How LLVM's intrinsics name a vector's type, such as v16f32."""
    return f"v{vector.type.count}{vector.type.element.intrinsic_name}"


def _element(value: ir.Value) -> ir.Type:
    return getattr(value.type, "element", value.type)


def _align(a: Operand, b: Operand, lanes: int = 0) -> list[ir.Value]:
    """Two operands as LLVM values of one type."""
    known = [x for x in (a, b) if isinstance(x, Lanes)]
    builder, element = known[0].builder, _element(known[0].value)
    lanes = max(lanes, *(getattr(x.value.type, "count", 0) for x in known))
    values = [x.value if isinstance(x, Lanes) else element(x) for x in (a, b)]
    for i, value in enumerate(values):
        if lanes and not isinstance(value.type, ir.VectorType):
            one = builder.insert_element(ir.VectorType(element, 1)(None), value, _I32(0))
            values[i] = builder.shuffle_vector(one, one, ir.VectorType(_I32, lanes)(None))
    return values


@intrinsic(prefer_literal=True)
def stack_int32(context: Context, count: types.Literal) -> Intrinsic:
    """A pointer to ``count`` integers on the kernel's stack."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return cgutils.alloca_once(builder, _I32, count.literal_value)

    return types.CPointer(types.int32)(count), generate


@intrinsic(prefer_literal=True)
def stack_like(context: Context, pointer: types.CPointer, count: types.Literal) -> Intrinsic:
    """A pointer to ``count`` numbers on the kernel's stack, of the type that ``pointer`` has."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        element = context.get_value_type(pointer.dtype)
        return cgutils.alloca_once(builder, element, count.literal_value)

    return pointer(pointer, count), generate


def inline(returns: types.Type | str = types.none, constants: int = 0) -> Callable[..., Callable]:
    """Make a function of `Memory` and `Lanes` callable from Numba with pointers and numbers.

    It ``returns`` a Numba type, or "real" for that of its first pointer. Its last ``constants``
    arguments must be integers known at compile time, and reach it as Python integers.
    """

    def decorate(function: Callable[..., Lanes | None]) -> Callable:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
        ) -> ir.Value:
            wrapped: list[Memory | Lanes | int] = []
            for i, (kind, value) in enumerate(zip(signature.args, args, strict=True)):
                if i >= len(args) - constants:
                    wrapped.append(kind.literal_value)
                elif isinstance(kind, types.CPointer):
                    wrapped.append(Memory(builder, value, context.get_value_type(kind.dtype)))
                else:
                    wrapped.append(Lanes(builder, value))
            result = function(*wrapped)
            return context.get_dummy_value() if result is None else result.value

        def infer(context: Context, *args: types.Type) -> Intrinsic | None:
            if not all(isinstance(x, types.Literal) for x in args[len(args) - constants :]):
                return None
            result = args[0].dtype if isinstance(returns, str) else returns
            return result(*args), generate

        names = ["context", *inspect.signature(function).parameters]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        vars(infer)["__signature__"] = inspect.Signature(
            [inspect.Parameter(n, kind) for n in names]
        )
        infer.__name__ = function.__name__
        return intrinsic(prefer_literal=True)(infer)

    return decorate
