"""The fused product under autograd and the compiler. It saves z and the weight, and no more."""

from typing import Any

import torch
from torch import Tensor

from .. import _kernels
from .generic import Backend
from .torch_host import TORCH_HOST
from .torch_kernels import WORKING_TYPE
from .torch_modes import autocast_type, is_final


def product(z: Tensor, weight: Tensor, key: str, impl: str, recorded: bool) -> Tensor:
    """Under autocast the product has autocast's type, but z is never rounded."""
    dtype = autocast_type(weight)
    if recorded:
        return _forward_op(z, weight, key, impl, dtype)
    if torch.is_grad_enabled():
        return _apply(z, weight, key, impl, dtype)
    return _forward(z, weight, key, impl, dtype)


def _dense() -> Backend:
    from .torch import TORCH

    return TORCH


def _sparse(z: Tensor, weight: Tensor, key: str, impl: str) -> Any:
    dtype = WORKING_TYPE[z.dtype]
    suits = z.is_cpu and dtype == WORKING_TYPE[weight.dtype]
    return suits and _kernels.sparse_product(key, dtype, weight.shape[-1], impl)


def _forward(z: Tensor, weight: Tensor, key: str, impl: Any, dtype: torch.dtype) -> Tensor:
    if sparse := _sparse(z, weight, key, impl):
        out = sparse.forward(TORCH_HOST, z, weight)
        return out if out.dtype is dtype else out.to(dtype)
    # Detached, as autograd forbids changing in place a view that was made inside a Function.
    return Backend.matmul(_dense(), z, weight.to(dtype), key, impl).detach()


def gradients(z: Tensor, weight: Tensor, grad: Tensor, key: str, impl: Any, want_dw: bool) -> Any:
    """The gradients of z and the weight, which the caller casts to their types."""
    if is_final(z, weight, grad) and (sparse := _sparse(z, weight, key, impl)):
        return sparse.backward(TORCH_HOST, z, weight, grad, want_dw)
    return Backend.matmul_backward(_dense(), z, weight.to(grad.dtype), grad, key, impl, want_dw)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any = None) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:4]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs)
        return _forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        z, weight = ctx.saved_tensors
        key, impl = ctx.settings
        return *gradients(z, weight, grad, key, impl, ctx.needs_input_grad[1]), None, None, None


_apply = super(torch.autograd.Function, _Product).apply  # as in torch.py


@torch.library.custom_op("fta_core::matmul", mutates_args=())
def _forward_op(z: Tensor, weight: Tensor, key: str, impl: str, dtype: torch.dtype) -> Tensor:
    return _forward(z.detach(), weight.detach(), key, impl, dtype).contiguous()


@torch.library.custom_op("fta_core::matmul_backward", mutates_args=())
def _backward_op(
    z: Tensor, weight: Tensor, grad: Tensor, key: str, impl: str, want_dw: bool
) -> tuple[Tensor, Tensor]:
    dz, dw = gradients(z.detach(), weight.detach(), grad.detach(), key, impl, want_dw)
    return dz.to(z.dtype), dw.to(weight.dtype).contiguous() if want_dw else weight.new_empty(0)


@_forward_op.register_fake
def _(z: Tensor, weight: Tensor, key: str, impl: str, dtype: torch.dtype) -> Tensor:
    return z.new_empty((*z.shape[:-1], weight.shape[-1]), dtype=dtype)


@_backward_op.register_fake
def _(z: Tensor, weight: Tensor, grad: Tensor, key: str, impl: str, want_dw: bool) -> Any:
    return z.new_empty(z.shape), weight.new_empty(weight.shape if want_dw else 0)


def _op_gradients(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        return _Product.backward(ctx, grad)
    want_dw = ctx.needs_input_grad[1]
    dz, dw = _backward_op(*ctx.saved_tensors, grad, *ctx.settings, want_dw)
    return dz, dw if want_dw else None, None, None, None


_forward_op.register_autograd(_op_gradients, setup_context=_remember)
