"""torch tensors: how the kernels meet autograd, the compiler and the function transforms.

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

from .._table import Spec, Table
from . import generic
from . import torch_kernels as kernels
from . import torch_modes as modes
from .generic import Backend, Impl, refuse_kernel


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, spec: Spec) -> Tensor:
        _remember(ctx, z, spec)
        return kernels.forward(z, kernels.table(spec, z))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return TORCH.backward(ctx.saved_tensors[0], grad, ctx.spec, "auto"), None

    @staticmethod
    def jvp(ctx: Any, direction: Tensor, _: None) -> Tensor:
        (z,) = ctx.saved_tensors
        return generic.tangent(xp, z, direction, TORCH.table(ctx.spec, z))


class _Transformable(_Activation):
    @staticmethod
    def forward(z: Tensor, spec: Spec) -> Tensor:  # type: ignore[override]
        return kernels.forward(z, kernels.table(spec, z))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _remember(ctx, *inputs)

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], z: Tensor, spec: Spec) -> tuple[Tensor, int]:
        return _Transformable.apply(z.movedim(dims[0], 0), spec), 0


def _remember(ctx: Any, z: Tensor, spec: Spec) -> None:
    ctx.save_for_backward(z)
    ctx.save_for_forward(z)
    ctx.spec = spec


@torch.library.custom_op("fta_core::forward", mutates_args=())
def _forward_op(z: Tensor, rows: Tensor, ramp: int, width: int) -> Tensor:
    return kernels.forward(z, Table(rows, ramp, width))


@torch.library.custom_op("fta_core::backward", mutates_args=())
def _backward_op(z: Tensor, grad: Tensor, rows: Tensor, ramp: int, width: int) -> Tensor:
    return kernels.backward(z, grad, Table(rows, ramp, width))


@_forward_op.register_fake
def _(z: Tensor, rows: Tensor, ramp: int, width: int) -> Tensor:
    return z.new_empty((*z.shape[:-1], z.shape[-1] * Table(rows, ramp, width).k))


@_backward_op.register_fake
def _(z: Tensor, grad: Tensor, rows: Tensor, ramp: int, width: int) -> Tensor:
    return z.new_empty(z.shape)


def _op_remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:]


def _op_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
    z, rows = ctx.saved_tensors
    if torch.is_grad_enabled():
        return generic.backward(xp, z, grad, Table(rows, *ctx.settings)), None, None, None
    return _backward_op(z, grad, rows, *ctx.settings), None, None, None


_forward_op.register_autograd(_op_gradient, setup_context=_op_remember)


class TorchBackend(Backend):
    def default_float(self, z: Tensor) -> torch.dtype:
        return torch.get_default_dtype()

    def moveaxis(self, out: Tensor, source: Any, target: Any, like: Tensor) -> Tensor:
        out = out.movedim(source, target)
        return out.contiguous() if like.is_contiguous() else out  # channels_last stays so

    def table(self, spec: Spec, z: Tensor) -> Table:
        return kernels.traceable_table(spec, z)

    def forward(self, z: Tensor, spec: Spec, impl: Impl) -> Tensor:
        if impl == "reference" or modes.needs_plain_torch(z):
            refuse_kernel(impl, "this tracer, transform or tensor type needs plain torch")
            return super().forward(z, spec, impl)
        if impl == "kernel":
            kernels.require(z.device.type)
        if modes.recorded():
            return _forward_op(z, *self.table(spec, z))
        if modes.transformed():
            return _Transformable.apply(z, spec)
        if (z.requires_grad and torch.is_grad_enabled()) or modes.forward_mode():
            return _Activation.apply(z, spec)
        return kernels.forward(z, kernels.table(spec, z))

    def backward(self, z: Tensor, grad: Tensor, spec: Spec, impl: Impl) -> Tensor:
        if impl == "reference" or not modes.final(z, grad):
            refuse_kernel(impl, "a gradient that is traced or differentiated needs plain torch")
            # The slopes are constant, but second derivatives expect a graph that reaches z.
            link = torch.where(torch.zeros_like(z, dtype=torch.bool), z, 0.0)
            return super().backward(z, grad, spec, impl) + link
        if impl == "kernel":
            kernels.require(z.device.type)
        return kernels.backward(z, grad, kernels.table(spec, z))


TORCH = TorchBackend(xp)
