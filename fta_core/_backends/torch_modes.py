"""What torch is doing around a call: compiling, exporting, transforming, or just running."""

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_exporting

_ORDINARY = Tensor, torch.nn.Parameter


class Mode:
    EAGER = "eager"
    TRANSFORMED = "under vmap, grad, jvp or the like"
    RECORDED = "watched by a compiler or a dispatch mode, which would miss a direct call"
    PLAIN = "only torch's own operations will do"


def forward_mode() -> bool:
    """Whether tensors may carry tangents."""
    return forward_ad._current_level >= 0


def mode_of(*tensors: Tensor) -> str:
    transformed = _C._are_functorch_transforms_active()
    if is_compiling() or _C._len_torch_dispatch_stack():
        plain = transformed or is_exporting() or forward_mode()
        return Mode.PLAIN if plain else Mode.RECORDED
    if transformed:
        kinds = [level.key().name for level in _C._functorch.get_interpreter_stack()]
        # An outer jvp would take a Function's own jvp for a constant.
        plain = "Functionalize" in kinds or kinds.count("Jvp") > 1
        return Mode.PLAIN if plain else Mode.TRANSFORMED
    for x in tensors:
        if type(x) not in _ORDINARY or not _C._has_storage(x):
            return Mode.PLAIN
    return Mode.PLAIN if _C._is_tracing() else Mode.EAGER


def is_final(*tensors: Tensor) -> bool:
    """Whether a kernel may compute this gradient: nothing will differentiate or batch it."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return False
    return mode_of(*tensors) == Mode.EAGER and not forward_mode()


def autocast_type(weight: Tensor) -> torch.dtype:
    """The type of a product with this weight."""
    if _C._is_any_autocast_enabled() and weight.dtype != torch.float64:
        device = weight.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    return weight.dtype
