"""How a kernel reads and writes memory. Nothing here checks bounds: `launch` checks the arrays."""

from collections.abc import Sequence

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import cgutils

from . import simd
from .simd import BUILDER, INT32, INT64, Lanes, Operand, integer

PROCESSOR = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
FEATURES = numba.config.CPU_FEATURES
if FEATURES is None:
    FEATURES = llvmlite.binding.get_host_cpu_features().flatten()
# The bytes of a vector. A processor with narrower registers, as Arm has, uses two for each.
VECTOR = 64 if "+avx512f" in FEATURES else 32


class Memory:
    """A place in a contiguous array."""

    def __init__(self, pointer: ir.Value, element: ir.Type) -> None:
        self.pointer, self.element = BUILDER.get().bitcast(pointer, element.as_pointer()), element
        self.itemsize = 4 if element in (ir.FloatType(), INT32) else 8
        self.lanes = VECTOR // self.itemsize  # of a whole vector

    @classmethod
    def at(cls, address: Lanes, element: ir.Type = INT64) -> "Memory":
        return cls(BUILDER.get().inttoptr(address.value, element.as_pointer()), element)

    @classmethod
    def on_stack(cls, element: ir.Type, count: int) -> "Memory":
        """Room for this many numbers, which lasts as long as the kernel runs."""
        with BUILDER.get().goto_entry_block():
            pointer = BUILDER.get().alloca(element, count)
        pointer.align = 64
        return cls(pointer, element)

    def address(self) -> Lanes:
        return Lanes(BUILDER.get().ptrtoint(self.pointer, INT64))

    def __add__(self, offset: Operand) -> "Memory":
        index = integer(offset).to(INT64).value
        return Memory(BUILDER.get().gep(self.pointer, [index]), self.element)

    def __getitem__(self, offset: Operand) -> Lanes:
        value = Lanes(BUILDER.get().load((self + offset).pointer, align=1))
        return value.to(INT64) if self.element == INT32 else value

    def __setitem__(self, offset: Operand, x: Operand) -> None:
        (self + offset).store(x if isinstance(x, Lanes) else Lanes(self.element(x)))

    def zeros(self, size: int) -> Lanes:
        return Lanes(ir.VectorType(self.element, size)(None))

    def load(self, size: int, count: Lanes | None = None) -> Lanes:
        """A vector. Given a ``count``, its other lanes are 0 and their memory is not touched."""
        zeros = self.zeros(size).value
        pointer = BUILDER.get().bitcast(self.pointer, zeros.type.as_pointer())
        if count is None:
            return Lanes(BUILDER.get().load(pointer, align=1))
        arguments = pointer, INT32(1), (simd.arange(size) < count).value, zeros
        return Lanes(_call(f"masked.load.{self._name(size)}.p0", zeros.type, arguments))

    def store(self, x: Lanes, count: Lanes | None = None) -> None:
        """All of x, or its first ``count`` lanes."""
        value = x.to(self.element).value
        pointer = BUILDER.get().bitcast(self.pointer, value.type.as_pointer())
        if count is None:
            BUILDER.get().store(value, pointer, align=1)
        else:
            arguments = value, pointer, INT32(1), (simd.arange(x.size) < count).value
            _call(f"masked.store.{self._name(x.size)}.p0", ir.VoidType(), arguments)

    def gather(self, offsets: Lanes, run: int = 1) -> list[Lanes]:
        """``self[offsets + n]`` for each n below ``run``, up to 4. Each lane takes one load."""
        padded = 1 << (run - 1).bit_length()
        runs = [(self + offsets[lane]).load(run) for lane in range(offsets.size)]
        runs, share = [x.pick(range(padded)) for x in runs], offsets.size // padded
        joined = [simd.join(runs[n : n + share]) for n in range(0, len(runs), share)]
        return simd.unzip(joined)[:run]

    def clear(self, count: Operand) -> None:
        cgutils.memset(BUILDER.get(), self.pointer, (integer(count) * self.itemsize).value, 0)

    def prefetch(self, level: int) -> None:
        """Ask for this place in the L1 or L2 cache, ahead of time. It need not exist."""
        byte = BUILDER.get().bitcast(self.pointer, cgutils.voidptr_t)
        to_read, as_data = INT32(0), INT32(1)
        _call("prefetch.p0", ir.VoidType(), [byte, to_read, INT32(4 - level), as_data])

    def fetch_add(self, amount: Operand) -> Lanes:
        """Add to this number atomically, and give what it held before."""
        return Lanes(
            BUILDER.get().atomic_rmw("add", self.pointer, integer(amount).value, "seq_cst")
        )

    def exchange(self, x: Operand) -> Lanes:
        """Replace this number atomically, and give what it held before."""
        return Lanes(BUILDER.get().atomic_rmw("xchg", self.pointer, integer(x).value, "seq_cst"))

    def _name(self, size: int) -> str:
        """How LLVM's intrinsics spell a vector's type, such as v16f32."""
        return f"v{size}{self.element.intrinsic_name}"


def _call(name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
    builder, kind = BUILDER.get(), ir.FunctionType(result, [x.type for x in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments
    )
