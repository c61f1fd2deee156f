"""The fused layer under autograd and the compiler. It saves z and the weight, and no more."""

import functools

import array_api_compat.torch as xp
import torch
from torch import Tensor

from ..._arrays import add_bias
from ..._kernels.interface import Gradients, LinearKernels, Rows, Wanted
from ..._table import Table
from ..._types import Impl
from ..operations import choose
from . import private, transformed
from .activation import DIFFERENTIABLE, Context
from .direct import DIRECT, table_arguments, table_of, unviewed
from .modes import Mode, has_only_vmap_and_grad, kernel_can_run_backward, mode_of


def forward(z: Tensor, weight: Tensor, bias: Tensor | None, table: Table, impl: Impl) -> Tensor:
    if impl != "reference" and not private.tensors_may_have_tangents():
        mode = mode_of(z, weight, bias)
        if mode is Mode.EAGER:
            return _apply(z, weight, bias, table, impl, False)
        if mode is Mode.RECORDED:
            return _forward_op(z, weight, bias, *table_arguments(table), impl, _out_type(weight))
        if mode is Mode.TRANSFORMED and z.is_cpu and has_only_vmap_and_grad():
            # A table that was made under `grad` is wrapped, but is used beneath it.
            table = Table(torch.func.debug_unwrap(table.rows), table.layout)
            multiply = functools.partial(forward, bias=None, table=table, impl=impl)
            out = transformed.Product.apply(z, weight, transformed.Call(table, multiply))
            return add_bias(xp, out, bias)
    return DIFFERENTIABLE.linear(z, weight, bias, table, impl)


def forward_with_sparse_gradient(
    z: Tensor, weight: Tensor, bias: Tensor | None, table: Table, impl: Impl
) -> Tensor:
    """The function transforms and the exporters have no sparse tensors, and get a dense one."""
    if torch.compiler.is_dynamo_compiling() and mode_of(z) is Mode.RECORDED:
        return torch.compiler.disable(forward_with_sparse_gradient)(z, weight, bias, table, impl)
    if mode_of(z, weight, bias) is Mode.EAGER and not private.tensors_may_have_tangents():
        return _apply(z, weight, bias, table, impl, True)
    return forward(z, _promoted(weight, z), bias, table, impl)


def _promoted(weight: Tensor, z: Tensor) -> Tensor:
    return weight.to(torch.promote_types(z.dtype, weight.dtype))


def backward(
    z: Tensor, weight: Tensor, grad: Tensor, table: Table, impl: Impl, wanted: Wanted
) -> Gradients:
    if kernel_can_run_backward(z, weight, grad):
        return DIRECT.linear_backward(z, weight, grad, table, impl, wanted)
    return DIFFERENTIABLE.linear_backward(z, weight, grad, table, impl, wanted)


def _out_type(weight: Tensor) -> torch.dtype:
    """Under autocast the product has autocast's type, but z is never rounded."""
    device = "cpu" if weight.is_cpu else weight.device.type  # which takes a microsecond
    if device != "meta" and torch.is_autocast_enabled(device) and weight.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return weight.dtype


class _Linear(torch.autograd.Function):
    """The bias is in it because, in a small layer, a node of its own costs as much as a kernel."""

    @staticmethod
    def forward(
        ctx: Context,
        z: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        table: Table,
        impl: Impl,
        sparse: bool,
    ) -> Tensor:
        ctx.save_for_backward(z, weight)
        ctx.sparse, ctx.impl = sparse, "auto" if impl == "kernel" else impl
        weight = _promoted(weight, z) if sparse else weight
        ctx.table, ctx.kernels = table, choose(impl, DIRECT.linear_kernels, z, weight, table)
        return _compute(ctx.kernels, z, weight, bias, table, ctx.impl, _out_type(weight))

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
        (z, weight), (_, want_weight, want_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        wanted = Wanted(want_weight, want_bias, ctx.sparse)
        if ctx.kernels and kernel_can_run_backward(z, weight, grad):
            dz, dw, db = ctx.kernels.backward(z, weight, grad, ctx.table, wanted)
        else:
            dz, dw, db = backward(z, weight, grad, ctx.table, ctx.impl, wanted)
        if isinstance(dw, Rows):
            values = dw.values.to(weight.dtype)
            dw = torch.sparse_coo_tensor(
                dw.indices[None], values, weight.shape, is_coalesced=True, check_invariants=False
            )
        return dz, dw, db, None, None, None


def _compute(
    kernels: LinearKernels | None,
    z: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Table,
    impl: Impl,
    dtype: torch.dtype,
) -> Tensor:
    if kernels is None:
        return unviewed(DIRECT.dense_linear(z, weight.to(dtype), bias, table, impl))
    out = kernels.forward(z, weight, bias, table)
    return out if out.dtype is dtype else out.to(dtype)


_apply = private.quick_apply(_Linear)


@torch.library.custom_op("fta_core::linear", mutates_args=())
def _forward_op(
    z: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rows: Tensor,
    ramp: int,
    width: int,
    impl: str,
    dtype: torch.dtype,
) -> Tensor:
    table = table_of(rows, ramp, width)
    kernels = choose(impl, DIRECT.linear_kernels, z, weight, table)  # type: ignore[arg-type]
    return _compute(kernels, z, weight, bias, table, "auto", dtype)


@torch.library.custom_op("fta_core::linear_backward", mutates_args=())
def _backward_op(
    z: Tensor,
    weight: Tensor,
    grad: Tensor,
    rows: Tensor,
    ramp: int,
    width: int,
    impl: str,
    want_weight: bool,
) -> tuple[Tensor, Tensor]:
    table, wanted = table_of(rows, ramp, width), Wanted(want_weight)
    dz, dw, _ = DIRECT.linear_backward(z, weight, grad, table, impl, wanted)  # type: ignore[arg-type]
    dw = dw if isinstance(dw, Tensor) else weight.new_empty(0)
    return unviewed(dz.to(z.dtype)), unviewed(dw.to(weight.dtype))


@_forward_op.register_fake
def _(
    z: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rows: Tensor,
    ramp: int,
    width: int,
    impl: str,
    dtype: torch.dtype,
) -> Tensor:
    return z.new_empty((*z.shape[:-1], weight.shape[-1]), dtype=dtype)


@_backward_op.register_fake
def _(
    z: Tensor,
    weight: Tensor,
    grad: Tensor,
    rows: Tensor,
    ramp: int,
    width: int,
    impl: str,
    want_weight: bool,
) -> tuple[Tensor, Tensor]:
    return z.new_empty(z.shape), weight.new_empty(weight.shape if want_weight else 0)


def _op_context(ctx: Context, inputs: tuple, output: Tensor) -> None:
    z, weight, _, rows, ramp, width, impl, _ = inputs
    ctx.save_for_backward(z, weight)
    ctx.table, ctx.impl = table_of(rows, ramp, width), impl


def _op_gradients(ctx: Context, grad: Tensor) -> tuple[object, ...]:
    (z, weight), wanted = ctx.saved_tensors, Wanted(*ctx.needs_input_grad[1:3])
    if torch.is_grad_enabled():
        return *backward(z, weight, grad, ctx.table, "auto", wanted), *[None] * 5
    dz, dw = _backward_op(z, weight, grad, *table_arguments(ctx.table), ctx.impl, wanted.weight)
    db = grad.flatten(0, -2).sum(0) if wanted.bias else None
    return dz, dw if wanted.weight else None, db, *[None] * 5


_forward_op.register_autograd(_op_gradients, setup_context=_op_context)
