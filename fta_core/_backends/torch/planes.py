"""The activation along an inner axis of a contiguous tensor, in eager calls on the CPU."""

import math

import torch
from torch import Tensor

from ..._kernels.cpu import loader
from ..._table import Table
from ..._types import Impl
from ..operations import choose
from . import private
from .activation import DIFFERENTIABLE, Context
from .host import TORCH_HOST
from .modes import Mode, kernel_can_run_backward, mode_of

LEAST_PLANE = 8  # inputs. Smaller planes would leave most of a vector idle.


def forward(z: Tensor, axis: int, table: Table, impl: Impl) -> Tensor | None:
    """The flattened output, or None if the features are better moved to the last axis."""
    if mode_of(z) is not Mode.EAGER:
        return None
    if not (z.is_cpu and z.layout is torch.strided and z.is_contiguous()):
        return None
    if math.prod(z.shape[axis + 1 :]) < LEAST_PLANE or private.tensors_may_have_tangents():
        return None
    kernels = choose(impl, loader.activation, TORCH_HOST)
    return _apply(z, axis, table, kernels) if kernels else None


class _Planes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, z: Tensor, axis: int, table: Table, kernels: Context) -> Tensor:
        ctx.save_for_backward(z)
        ctx.axis, ctx.table, ctx.kernels = axis, table, kernels
        return kernels.forward_on_axis(z, axis, table).to(z.dtype)

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor, None, None, None]:
        (z,), axis = ctx.saved_tensors, ctx.axis
        if kernel_can_run_backward(z, grad):
            return ctx.kernels.backward_on_axis(z, grad, axis, ctx.table), None, None, None
        dz = DIFFERENTIABLE.backward(z.movedim(axis, -1), grad.movedim(axis, -1), ctx.table, "auto")
        return dz.movedim(-1, axis), None, None, None


_apply = private.quick_apply(_Planes)
