"""The fused product under autograd and the compiler. It saves z and the weight, and no more."""

from typing import Any

import array_api_compat.torch as xp
import torch
from torch import Tensor

from .. import _kernels
from .._arrays import as_matrix
from .._table import Spec
from . import torch_kernels as kernels
from .generic import NO_SPARSE_KERNEL, Backend, refuse_kernel
from .torch_host import TORCH_HOST
from .torch_kernels import WORKING_TYPE
from .torch_modes import Mode, autocast_type, forward_mode, is_final, mode_of


def product(z: Tensor, weight: Tensor, key: str, impl: str, recorded: bool) -> Tensor:
    """Under autocast the product has autocast's type, but z is never rounded."""
    dtype = autocast_type(weight)
    if recorded:
        return _forward_op(z, weight, key, impl, dtype)
    return _apply(z, weight, key, impl, dtype, None)


def with_bias(z: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor | None:
    """A whole layer in one autograd node, or None unless this is a plain eager call.

    In a small layer, a second node for the bias would cost as much as the kernels.
    """
    if mode_of(z, weight) != Mode.EAGER or forward_mode():
        return None
    dtype, shape = weight.dtype, weight.shape
    if not (z.dtype is dtype and z.is_cpu and weight.is_cpu and spec.copies == 1):
        return None
    if not (z.ndim and z.numel()) or len(shape) != 2 or shape[0] != spec.outputs(z.shape[-1]):
        return None
    if bias is not None and (bias.shape != (shape[1],) or not bias.is_cpu):
        return None
    return _apply(z, weight, spec.key, "auto", autocast_type(weight), bias)


def _sparse(z: Tensor, weight: Tensor, key: str, impl: str) -> Any:
    dtype = WORKING_TYPE[z.dtype]
    suits = z.is_cpu and dtype == WORKING_TYPE[weight.dtype]
    return suits and _kernels.sparse_product(key, dtype, z.numel(), weight.shape[-1], impl)


def _forward(z: Tensor, weight: Tensor, key: str, impl: Any, dtype: Any, bias: Any) -> Tensor:
    if sparse := _sparse(z, weight, key, impl):
        out = sparse.forward(TORCH_HOST, z, weight, bias)
        return out if out.dtype is dtype else out.to(dtype)
    refuse_kernel(impl, NO_SPARSE_KERNEL)
    out = kernels.forward(z, key).to(dtype) @ weight.to(dtype)
    # Detached, as autograd forbids changing in place a view that was made inside a Function.
    return (out if bias is None else out.add_(bias)).detach()


def gradients(
    z: Tensor, weight: Tensor, grad: Tensor, key: str, impl: Any, want_dw: bool, want_db: bool
) -> Any:
    """The gradients of z, the weight and the bias, which the caller casts to their types."""
    final = is_final(z, weight, grad) and impl != "reference"
    if final and (sparse := _sparse(z, weight, key, impl)):
        return sparse.backward(TORCH_HOST, z, weight, grad, want_dw, want_db)
    from .torch import TORCH

    weight, db = weight.to(grad.dtype), as_matrix(xp, grad).sum(0) if want_db else None
    backend = _Direct(xp) if final else TORCH
    return *Backend.matmul_backward(backend, z, weight, grad, key, impl, want_dw), db


class _Direct(Backend):
    """The activation's kernels, with no autograd around them, for one dense backward pass.

    On the CPU the activation is made over its own gradient: new pages cost more than the kernel.
    """

    spent: Tensor | None = None

    def backward(self, z: Tensor, grad: Tensor, key: str, impl: str) -> Tensor:
        if z.is_cpu and grad.dtype is z.dtype and z.element_size() > 2 and grad.is_contiguous():
            self.spent = grad
        return kernels.backward(z, grad, key)

    def forward(self, z: Tensor, key: str, impl: str) -> Tensor:
        if self.spent is None or not (cpu := _kernels.on_cpu(key, WORKING_TYPE[z.dtype])):
            return kernels.forward(z, key)
        return cpu.forward(TORCH_HOST, z, self.spent.view(*z.shape[:-1], z.shape[-1] * cpu.k))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any = None) -> None:
    ctx.save_for_backward(inputs[0], inputs[1])
    ctx.settings = inputs[2:4]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs)
        return _forward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        (z, weight), (key, impl), wanted = ctx.saved_tensors, ctx.settings, ctx.needs_input_grad
        dz, dw, db = gradients(z, weight, grad, key, impl, wanted[1], wanted[5])
        return dz, dw, None, None, None, db


_apply = super(torch.autograd.Function, _Product).apply  # as in torch.py


@torch.library.custom_op("fta_core::matmul", mutates_args=())
def _forward_op(z: Tensor, weight: Tensor, key: str, impl: str, dtype: torch.dtype) -> Tensor:
    return _forward(z, weight, key, impl, dtype, None).contiguous()


@torch.library.custom_op("fta_core::matmul_backward", mutates_args=())
def _backward_op(
    z: Tensor, weight: Tensor, grad: Tensor, key: str, impl: str, want_dw: bool
) -> tuple[Tensor, Tensor]:
    with torch.no_grad():
        dz, dw, _ = gradients(z, weight, grad, key, impl, want_dw, False)
    return dz.to(z.dtype), dw.to(weight.dtype).contiguous() if want_dw else weight.new_empty(0)


@_forward_op.register_fake
def _(z: Tensor, weight: Tensor, key: str, impl: str, dtype: torch.dtype) -> Tensor:
    return z.new_empty((*z.shape[:-1], weight.shape[-1]), dtype=dtype)


@_backward_op.register_fake
def _(z: Tensor, weight: Tensor, grad: Tensor, key: str, impl: str, want_dw: bool) -> Any:
    return z.new_empty(z.shape), weight.new_empty(weight.shape if want_dw else 0)


def _op_gradients(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    (z, weight), (key, impl), want_dw = ctx.saved_tensors, ctx.settings, ctx.needs_input_grad[1]
    if torch.is_grad_enabled():
        dz, dw, _ = gradients(z, weight, grad, key, impl, want_dw, False)
    else:
        dz, dw = _backward_op(z, weight, grad, key, impl, want_dw)
    return dz, dw if want_dw else None, None, None, None


_forward_op.register_autograd(_op_gradients, setup_context=_remember)
