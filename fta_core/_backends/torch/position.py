"""`tile_position` under autograd. The kernel serves eager calls whose edges need no gradient."""

import array_api_compat.torch as xp
import torch
from torch import Tensor

from ... import _reference
from ..._kernels.cpu import loader
from ..._kernels.interface import DifferentiablePositionKernels, PositionKernels, Unavailable
from . import modes, private
from .direct import WORKING_TYPE
from .host import TORCH_HOST
from .sums import Context


def kernels(z: Tensor, edges: Tensor, gaps: Tensor | None) -> PositionKernels | Unavailable:
    if modes.way_for(z) not in modes.EAGER or modes.way_for(edges, gaps) is not modes.DIRECT:
        return Unavailable("tile_position has one only for eager calls whose edges are constant")
    if not z.is_cpu:
        return Unavailable(f"tile_position has none on {z.device}")
    return loader.position(TORCH_HOST, WORKING_TYPE[z.dtype])


def through_kernels(
    kernels: PositionKernels, z: Tensor, edges: Tensor, gaps: Tensor | None
) -> Tensor:
    if z.requires_grad and torch.is_grad_enabled():
        return _apply(z, edges, gaps, kernels)
    return kernels.forward(z, edges, gaps, wants_widths=False).out


class _Position(torch.autograd.Function):
    """It saves the widths and not the edges, which DDP overwrites before each forward pass."""

    @staticmethod
    def forward(
        ctx: Context,
        z: Tensor,
        edges: Tensor,
        gaps: Tensor | None,
        kernels: DifferentiablePositionKernels,
    ) -> Tensor:
        out, widths = kernels.forward(z, edges, gaps, wants_widths=True)
        ctx.save_for_backward(widths)
        ctx.kernels = kernels
        return out

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor, None, None, None]:
        (widths,) = ctx.saved_tensors
        if modes.way_for(grad) is modes.DIRECT:
            return ctx.kernels.backward(grad, widths), None, None, None
        return _reference.per_width(xp, grad, widths), None, None, None


_apply = private.quick_apply(_Position)
