"""torch tensors: how the kernels meet autograd, the compiler and the function transforms.

No single extension point of torch serves them all:

- eager calls take `_Activation`, the kind of `autograd.Function` that is cheapest to call;
- ``torch.func`` needs the costlier kind, `_Transformable`;
- ``torch.compile`` cannot trace a Function that has a ``jvp``, so it takes a custom operator;
- ``torch.export``, and transforms under the compiler, take the reference, which is plain torch.
"""

import contextlib
from typing import Any

import array_api_compat.torch as xp
import torch
from torch import Tensor

from .._table import Table, build
from . import generic, torch_matmul
from . import torch_kernels as kernels
from .generic import Backend, Impl, refuse_kernel, same_device
from .torch_kernels import WORKING_TYPE
from .torch_modes import Mode, forward_mode, is_final, mode_of


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, key: str) -> Tensor:
        _remember(ctx, z, key)
        return kernels.forward(z, key)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (z,) = ctx.saved_tensors
        if is_final(z, grad):
            return kernels.backward(z, grad, ctx.key), None
        return TORCH.backward(z, grad, ctx.key, "reference"), None

    @staticmethod
    def jvp(ctx: Any, direction: Tensor, _: None) -> Tensor:
        (z,) = ctx.saved_tensors
        return generic.tangent(xp, z, direction, TORCH.table(ctx.key, z))


class _Transformable(_Activation):
    @staticmethod
    def forward(z: Tensor, key: str) -> Tensor:  # type: ignore[override]
        return kernels.forward(z, key)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _remember(ctx, *inputs)

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], z: Tensor, key: str) -> tuple[Tensor, int]:
        return _Transformable.apply(z.movedim(dims[0], 0), key), 0


def _remember(ctx: Any, z: Tensor, key: str) -> None:
    ctx.save_for_backward(z)
    ctx.save_for_forward(z)
    ctx.key = key


@torch.library.custom_op("fta_core::forward", mutates_args=())
def _forward_op(z: Tensor, key: str) -> Tensor:
    return kernels.forward(z, key)


@torch.library.custom_op("fta_core::backward", mutates_args=())
def _backward_op(z: Tensor, grad: Tensor, key: str) -> Tensor:
    return kernels.backward(z, grad, key)


@_forward_op.register_fake
def _(z: Tensor, key: str) -> Tensor:
    return z.new_empty((*z.shape[:-1], z.shape[-1] * build(key, WORKING_TYPE[z.dtype]).k))


@_backward_op.register_fake
def _(z: Tensor, grad: Tensor, key: str) -> Tensor:
    return z.new_empty(z.shape)


def _op_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    if torch.is_grad_enabled():
        return _Activation.backward(ctx, grad)
    return _backward_op(ctx.saved_tensors[0], grad, ctx.key), None


_forward_op.register_autograd(_op_gradient, setup_context=_Transformable.setup_context)

# Function.apply spends microseconds preparing for transforms that this call has ruled out.
_apply = super(torch.autograd.Function, _Activation).apply


class TorchBackend(Backend):
    check_devices = staticmethod(same_device)

    def scope(self, z: Tensor) -> Any:
        return contextlib.nullcontext()

    def ready(self, z: Tensor) -> bool:
        return z.dtype in WORKING_TYPE and z.ndim > 0

    def device(self, z: Tensor) -> torch.device:
        return z.device

    def product_type(self, z: Tensor, weight: Tensor) -> torch.dtype:
        return torch.promote_types(z.dtype, weight.dtype)

    def to_numpy(self, z: Tensor) -> Any:
        return (z.float() if z.dtype is torch.bfloat16 else z).numpy(force=True)

    def default_float(self, z: Tensor) -> torch.dtype:
        return torch.get_default_dtype()

    def moveaxis(self, out: Tensor, source: Any, target: Any, like: Tensor) -> Tensor:
        out = out.movedim(source, target)
        return out.contiguous() if like.is_contiguous() else out  # channels_last stays so

    def table(self, key: str, z: Tensor) -> Table:
        """A new copy of the table, which any tracer may keep."""
        dtype = WORKING_TYPE[z.dtype]
        rows, ramp, width = (kernels.listed if torch.compiler.is_dynamo_compiling() else build)(
            key, dtype
        )
        return Table(torch.tensor(rows, dtype=getattr(torch, dtype), device=z.device), ramp, width)

    def forward(self, z: Tensor, key: str, impl: Impl) -> Tensor:
        mode = Mode.PLAIN if impl == "reference" else mode_of(z)
        if mode == Mode.PLAIN:
            refuse_kernel(impl, "this tracer, transform or tensor type needs plain torch")
            return super().forward(z, key, impl)
        if impl == "kernel":
            kernels.require(z.device)
        if mode == Mode.EAGER:
            return (_apply if z.requires_grad or forward_mode() else kernels.forward)(z, key)
        if mode == Mode.TRANSFORMED:
            return _Transformable.apply(z, key)
        if torch.compiler.is_dynamo_compiling():
            kernels.upload_early(key, WORKING_TYPE[z.dtype], z.device)
        return _forward_op(z, key)

    def backward(self, z: Tensor, grad: Tensor, key: str, impl: Impl) -> Tensor:
        if impl == "reference" or not is_final(z, grad):
            refuse_kernel(impl, "a gradient that is traced or differentiated needs plain torch")
            # The slopes are constant, but second derivatives expect a graph that reaches z.
            link = torch.where(torch.zeros_like(z, dtype=torch.bool), z, 0.0)
            return super().backward(z, grad, key, impl) + link
        if impl == "kernel":
            kernels.require(z.device)
        return kernels.backward(z, grad, key)

    def matmul(self, z: Tensor, weight: Tensor, key: str, impl: Impl) -> Tensor:
        mode = Mode.PLAIN if impl == "reference" or forward_mode() else mode_of(z, weight)
        if mode in (Mode.PLAIN, Mode.TRANSFORMED):
            refuse_kernel(impl, "this tracer, transform or tensor type needs the dense product")
            return self.forward(z, key, impl).to(weight.dtype) @ weight
        if torch.compiler.is_dynamo_compiling():
            kernels.upload_early(key, WORKING_TYPE[z.dtype], z.device)
        return torch_matmul.product(z, weight, key, impl, recorded=mode == Mode.RECORDED)

    def matmul_backward(
        self, z: Tensor, weight: Tensor, grad: Tensor, key: str, impl: Impl, want_dw: bool = True
    ) -> tuple[Tensor, Tensor]:
        return torch_matmul.gradients(z, weight, grad, key, impl, want_dw, False)[:2]


TORCH = TorchBackend(xp)
