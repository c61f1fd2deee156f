"""The rule, bound to torch as one autograd.Function and one operator. They save only their terms.

The Function serves autograd and the transforms. Beneath it, a call goes straight to a kernel, or to
the operator if a compiler is recording.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import array_api_compat.torch as xp
import torch
from torch import Tensor

from ..._arrays import add_bias
from ..._kernels.cpu import loader
from ..._kernels.interface import Rows, Unavailable
from ..._table import EDGES, Layout, Table
from ..._types import Array, Impl
from .. import rule
from ..operations import Operations
from ..rule import DIRECTION, GRAD, WEIGHT, Slots, Terms, Z
from . import for_onnx, modes, private
from .direct import KERNELS, WORKING_TYPE
from .host import TORCH_HOST

Context = Any  # autograd's, which takes any attribute


class _Plain(Operations):
    no_kernel = Unavailable("this tracer, transform or type of tensor needs plain torch")


PLAIN, _FOR_ONNX = _Plain(xp), _Plain(for_onnx.xp)


@dataclass(slots=True)
class Call:
    """The arguments that are no tensors. torch would take a tuple apart under each transform."""

    opened: Slots
    table: Table
    impl: Impl
    dtype: torch.dtype  # of the result with `GRAD` open
    sparse: bool = False  # whether that with `WEIGHT` open is a sparse tensor
    axis: int | None = None  # of the features, if the kernels for an inner axis are to run
    is_eager: bool = False

    def derivative(self, terms: Terms, opened: Slots) -> Sequence[Tensor]:
        """A `rule.Apply`. A derivative takes whatever kernels there are."""
        impl: Impl = "auto" if self.impl == "kernel" else self.impl
        sparse = self.sparse and self.opened == (GRAD,) and terms[DIRECTION] is None
        return apply(terms, Call(opened, self.table, impl, self.dtype, sparse, self.axis))


def apply(terms: Terms, call: Call, bias: Tensor | None = None) -> Sequence[Tensor]:
    way = modes.way_for(*terms, bias)
    if call.axis is not None and (way not in modes.EAGER or terms[DIRECTION] is not None):
        moved = [x if x is None else x.movedim(call.axis, -1) for x in terms]
        return [x.movedim(-1, call.axis) for x in apply(moved, replace(call, axis=None))]
    if way is modes.DIRECT:
        return _compute(terms, call, bias)
    if way is modes.AUTOGRAD and (call.sparse or call.impl != "reference"):
        call.is_eager = True
        return _quick_apply(*terms, bias, call)
    if way is modes.PLAIN or call.impl == "reference":
        return _plain(terms, call, bias)
    if way is modes.RECORDED:
        return _operator(*terms, bias, *as_arguments(call))
    found = through_function(terms, call)
    return found if bias is None else [add_bias(xp, found[0], bias)]


def through_function(terms: Terms, call: Call) -> Sequence[Tensor]:
    return _Sum.apply(*terms, None, replace(call, sparse=False))


def _plain(terms: Terms, call: Call, bias: Tensor | None) -> Sequence[Tensor]:
    if (layout := terms[Z].layout) is not torch.strided:
        raise TypeError(f"z has layout {layout}, and FTA tiles zeros too: pass z.to_dense()")
    run = _FOR_ONNX if modes.is_exporting_to_onnx() else PLAIN
    return rule.evaluate(run, terms, call.opened, call.table, call.impl, bias)


def _compute(terms: Terms, call: Call, bias: Tensor | None) -> Sequence[Tensor]:
    """On tensors that hold data. Each result has the type of its slot, and is no view."""
    z, direction, weight, grad = terms
    if call.axis is not None:
        kernels: Any = loader.activation(TORCH_HOST)
        if call.opened == (GRAD,):
            return [kernels.forward_on_axis(z, call.axis, call.table).to(z.dtype)]
        return [kernels.backward_on_axis(z, grad, call.axis, call.table).to(z.dtype)]
    used = terms
    # Under autocast, the CPU kernels still read the weight as it is.
    if weight is not None and (not weight.is_cpu or call.dtype.itemsize > weight.itemsize):
        used = z, direction, weight.to(call.dtype), grad
    found = rule.evaluate(KERNELS, used, call.opened, call.table, call.impl, bias, call.sparse)
    for n, slot in enumerate(call.opened):
        x, dtype = found[n], _type_of(terms, slot, call)
        if type(x) is Rows:
            options: Any = {"is_coalesced": True, "check_invariants": False}
            x = torch.sparse_coo_tensor(x.indices[None], x.values, weight.shape, **options)
        if x.dtype is not dtype or private.is_view(x):  # autograd forbids changing a view
            x = x.to(dtype).detach()
        found[n] = x
    return found


class _Sum(torch.autograd.Function):
    """The bias is in it because, in a small layer, a node of its own costs as much as a kernel."""

    @staticmethod
    def forward(
        z: Tensor, direction: Array, weight: Array, grad: Array, bias: Array, call: Call
    ) -> tuple[Tensor, ...]:
        terms = z, direction, weight, grad
        way = modes.DIRECT if call.is_eager else modes.way_for(*terms)
        if way in modes.EAGER:
            return tuple(_compute(terms, call, bias))
        if way is modes.PLAIN:
            return tuple(x.detach() for x in _plain(terms, call, bias))
        return tuple(_operator(*terms, bias, *as_arguments(call)))

    @staticmethod
    def setup_context(ctx: Context, inputs: Sequence[Any], output: object) -> None:
        ctx.call = inputs[-1]
        ctx.save_for_backward(*inputs[:4])
        ctx.set_materialize_grads(False)
        if not ctx.call.is_eager or modes.may_have_tangents():
            ctx.save_for_forward(*inputs[:4])

    @staticmethod
    def backward(ctx: Context, *incoming: Array) -> tuple[Array, ...]:
        terms, call, needed = ctx.saved_tensors, ctx.call, ctx.needs_input_grad
        if call.sparse and WEIGHT in call.opened:
            incoming = tuple(x if x is None else x.to_dense() for x in incoming)
        found = rule.gradients(call.derivative, terms, call.opened, incoming, needed)
        if needed[Z] and found[Z] is None:  # or autograd would say that z was never used
            found[Z] = torch.zeros_like(terms[Z])
        return *found, incoming[0] if needed[4] else None, None  # autograd sums the bias's

    @staticmethod
    def jvp(ctx: Context, *changes: Array) -> tuple[Tensor, ...]:
        call = replace(ctx.call, sparse=False)
        with modes.for_tangents(*ctx.saved_tensors, *changes[:5]) as tensors:
            terms, changes = tensors[:4], tuple(tensors[4:])
            found = rule.tangents(call.derivative, terms, call.opened, changes[:4])
            pairs = zip(call.opened, found, strict=True)
            first, *rest = [_zeros(terms, slot, call) if x is None else x for slot, x in pairs]
            return add_bias(xp, first, changes[4]), *rest

    @staticmethod
    def vmap(info: object, dims: Sequence[int | None], *inputs: Any) -> tuple[Any, int]:
        *terms, _, call = inputs
        terms = [x.movedim(dim, 0) if dim else x for x, dim in zip(terms, dims, strict=False)]
        is_batched = [dim is not None for dim in dims[:4]]
        return tuple(rule.batched(xp, call.derivative, terms, call.opened, is_batched)), 0


_quick_apply = private.quick_apply(_Sum)


def _type_of(terms: Terms, slot: int, call: Call) -> torch.dtype:
    return call.dtype if slot == GRAD else rule.type_of(terms, slot)


def _zeros(terms: Terms, slot: int, call: Call) -> Tensor:
    shape = rule.shape_of(terms, slot, call.table.layout)
    return terms[Z].new_zeros(shape, dtype=_type_of(terms, slot, call))


def as_arguments(call: Call) -> tuple[Any, ...]:
    """A call as an operator can take it."""
    rows, layout = call.table
    return rows, layout.ramp, layout.width, list(call.opened), call.impl, call.dtype


def as_call(
    rows: Tensor, ramp: int, width: int, opened: Sequence[int], impl: Any, dtype: torch.dtype
) -> Call:
    count, columns = rows.shape
    layout = Layout(WORKING_TYPE[rows.dtype], ramp, count, columns - EDGES - 1, width)
    return Call(tuple(opened), Table(rows, layout), impl, dtype)


@torch.library.custom_op(
    "fta_core::sum",
    mutates_args=(),
    schema="(Tensor z, Tensor? direction, Tensor? weight, Tensor? grad, Tensor? bias, Tensor rows, "
    "int ramp, int width, int[] opened, str impl, ScalarType dtype) -> Tensor[]",
)
def _operator(*arguments: Any) -> list[Tensor]:
    return [x.contiguous() for x in _compute(arguments[:4], as_call(*arguments[5:]), arguments[4])]


@_operator.register_fake
def _(*arguments: Any) -> list[Tensor]:
    call = as_call(*arguments[5:])
    return [_zeros(arguments[:4], slot, call) for slot in call.opened]


_operator.register_autograd(
    lambda ctx, incoming: (*_Sum.backward(ctx, *incoming), *[None] * 5),
    setup_context=lambda ctx, inputs, output: _Sum.setup_context(
        ctx, [*inputs[:4], as_call(*inputs[5:])], output
    ),
)
