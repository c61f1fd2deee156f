"""What torch is doing around a call: compiling, exporting, transforming, or just running."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def transformed() -> bool:
    """Whether vmap, grad, jvp or the like is running."""
    return torch._C._are_functorch_transforms_active()


def forward_mode() -> bool:
    """Whether tensors may carry tangents."""
    return forward_ad._current_level >= 0


def recorded() -> bool:
    """Whether a compiler or a dispatch mode watches operations, and would miss a direct call."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


def needs_plain_torch(*tensors: Tensor) -> bool:
    """Whether this call can only be expressed in torch's own operations."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return True
    if recorded():
        return transformed() or forward_mode()
    if transformed():
        levels = torch._C._functorch.get_interpreter_stack()
        return any(level.key().name == "Functionalize" for level in levels)
    return not all(map(_ordinary, tensors))


def final(*tensors: Tensor) -> bool:
    """Whether a kernel may compute a gradient from these: nothing will differentiate or batch it."""
    if transformed() or recorded() or forward_mode() or not all(map(_ordinary, tensors)):
        return False
    return not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))


def _ordinary(x: Tensor) -> bool:
    plain = type(x) is Tensor or type(x) is torch.nn.Parameter
    return plain and not torch._C._functorch.is_legacy_batchedtensor(x)
