"""A shortcut around `sums` for the plain training step, which speeds up a small layer."""

import torch
from torch import Tensor

from ..._kernels.interface import Wanted
from ..._table import Table
from ..._types import Array, Impl
from .. import rule
from . import modes, private, sums
from .direct import KERNELS


class _Step(torch.autograd.Function):
    """The activation or the product, eagerly. An unusual backward pass takes the rule."""

    @staticmethod
    def forward(
        ctx: sums.Context, z: Tensor, weight: Array, bias: Array, table: Table, impl: Impl
    ) -> Tensor:
        ctx.save_for_backward(z, weight)
        ctx.table = table
        if weight is None:
            out = KERNELS.forward(z, table, impl)
        else:
            out = KERNELS.linear(z, weight, bias, table, impl)
        return out.detach() if private.is_view(out) else out  # autograd forbids changing a view

    @staticmethod
    def backward(ctx: sums.Context, grad: Tensor) -> tuple[Array, ...]:
        (z, weight), table = ctx.saved_tensors, ctx.table
        of_z, of_weight, of_bias, _, _ = ctx.needs_input_grad
        if modes.way_for(z, weight, grad) is not modes.DIRECT:
            call = sums.Call((rule.GRAD,), table, "auto", grad.dtype)
            terms, needed = (z, None, weight, None), (of_z, False, of_weight, False)
            dz, _, dw, _ = rule.gradients(call.derivative, terms, call.opened, [grad], needed)
        elif weight is None:
            dz, dw = KERNELS.backward(z, grad, table, "auto"), None
        else:
            dz, dw = KERNELS.linear_backward(
                z, weight, grad, table, "auto", Wanted(of_z, of_weight)
            )
        return dz, dw, grad if of_bias else None, None, None


apply = private.quick_apply(_Step)
