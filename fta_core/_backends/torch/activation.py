"""The activation under autograd, the compiler and the function transforms. It saves z alone.

No single extension point of torch serves them all:

- eager calls take `_Activation`, the kind of `autograd.Function` that is cheapest to call;
- ``torch.func`` needs the costlier kind, `_Transformable`;
- ``torch.compile`` cannot trace a Function that has a ``jvp``, so it takes a custom operator;
- ``torch.export``, and transforms under the compiler, take the reference, which is plain torch.
"""

from typing import Any

import array_api_compat.torch as xp
import torch
from torch import Tensor

from ... import _plain
from ..._arrays import cast
from ..._kernels.interface import Unavailable, tiled_shape
from ..._table import Table
from ..._types import Impl
from ..operations import Operations, choose
from . import private
from .direct import DIRECT, table_arguments, table_of, unviewed
from .modes import Mode, kernel_can_run_backward, mode_of

Context = Any  # autograd's, which takes any attribute


class Differentiable(Operations):
    """Its fused product is the unfused pair, which any transform can take."""

    no_kernel = Unavailable(
        "this tracer, transform, derivative or type of tensor needs plain torch"
    )

    def forward(self, z: Tensor, table: Table, impl: Impl) -> Tensor:
        mode = Mode.REFERENCE if impl == "reference" else mode_of(z)
        if mode is Mode.EAGER:
            if z.requires_grad or private.tensors_may_have_tangents():
                return _apply(z, table, impl)
            return DIRECT.forward(z, table, impl)
        if mode is Mode.TRANSFORMED:
            return _Transformable.apply(z, table, impl)
        if mode is Mode.RECORDED:
            return _forward_op(z, *table_arguments(table), impl)
        if z.layout is not torch.strided:
            raise TypeError(f"z has layout {z.layout}, and FTA tiles zeros too: pass z.to_dense()")
        return Operations.forward(self, z, table, impl)

    def backward(self, z: Tensor, grad: Tensor, table: Table, impl: Impl) -> Tensor:
        if kernel_can_run_backward(z, grad):
            return DIRECT.backward(z, grad, table, impl)
        # The slopes are constant, but second derivatives expect a graph that reaches z.
        link = torch.where(torch.zeros_like(z, dtype=torch.bool), z, 0.0)
        return Operations.backward(self, z, grad, table, impl) + link


DIFFERENTIABLE = Differentiable(xp)


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, z: Tensor, table: Table, impl: Impl) -> Tensor:
        ctx.save_for_backward(z)
        if private.tensors_may_have_tangents():
            ctx.save_for_forward(z)
        ctx.table, ctx.kernels = table, choose(impl, DIRECT.activation_kernels, z, z, table)
        if ctx.kernels:
            return cast(xp, ctx.kernels.forward(z, table), z.dtype)
        return unviewed(_plain.forward(xp, z, table))

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor, None, None]:
        (z,) = ctx.saved_tensors
        if ctx.kernels and kernel_can_run_backward(z, grad):
            return ctx.kernels.backward(z, grad, ctx.table), None, None
        return DIFFERENTIABLE.backward(z, grad, ctx.table, "auto"), None, None

    @staticmethod
    def jvp(ctx: Context, direction: Tensor, *_: None) -> Tensor:
        (z,) = ctx.saved_tensors
        return _plain.tangent(xp, z, direction, ctx.table)


_apply = private.quick_apply(_Activation)


class _Transformable(_Activation):
    @staticmethod
    def forward(z: Tensor, table: Table, impl: Impl) -> Tensor:  # type: ignore[override]
        return unviewed(DIRECT.forward(z, table, impl))

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Tensor, Table, Impl], output: Tensor) -> None:
        (z, ctx.table, _), ctx.kernels = inputs, None
        ctx.save_for_backward(z)
        ctx.save_for_forward(z)

    @staticmethod
    def vmap(
        info: object, dims: tuple[int, ...], z: Tensor, table: Table, impl: Impl
    ) -> tuple[Tensor, int]:
        return _Transformable.apply(z.movedim(dims[0], 0), table, impl), 0


@torch.library.custom_op("fta_core::forward", mutates_args=())
def _forward_op(z: Tensor, rows: Tensor, ramp: int, width: int, impl: str) -> Tensor:
    return unviewed(DIRECT.forward(z, table_of(rows, ramp, width), impl))  # type: ignore[arg-type]


@torch.library.custom_op("fta_core::backward", mutates_args=())
def _backward_op(z: Tensor, grad: Tensor, rows: Tensor, ramp: int, width: int) -> Tensor:
    return unviewed(DIRECT.backward(z, grad, table_of(rows, ramp, width), "auto"))


@_forward_op.register_fake
def _(z: Tensor, rows: Tensor, ramp: int, width: int, impl: str) -> Tensor:
    return z.new_empty(tiled_shape(z.shape, table_of(rows, ramp, width).layout))


@_backward_op.register_fake
def _(z: Tensor, grad: Tensor, rows: Tensor, ramp: int, width: int) -> Tensor:
    return z.new_empty(z.shape)


def _op_context(ctx: Context, inputs: tuple[Tensor, Tensor, int, int, str], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.table = table_of(*inputs[1:4])


def _op_gradient(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:
    (z,) = ctx.saved_tensors
    if torch.is_grad_enabled():
        return DIFFERENTIABLE.backward(z, grad, ctx.table, "auto"), *[None] * 4
    return _backward_op(z, grad, *table_arguments(ctx.table)), *[None] * 4


_forward_op.register_autograd(_op_gradient, setup_context=_op_context)
