"""What torch is doing around a call: compiling, exporting, transforming, or just running."""

import enum

import torch
from torch import Tensor
from torch.compiler import is_compiling

from . import private

_ORDINARY = Tensor, torch.nn.Parameter


class Mode(enum.Enum):
    EAGER = enum.auto()
    TRANSFORMED = enum.auto()  # under vmap, grad, jvp or the like
    RECORDED = enum.auto()  # by a compiler or a dispatch mode, which would miss a direct call
    REFERENCE = enum.auto()  # only torch's own operations will do


def is_watched(z: Tensor) -> bool:
    """Whether a compiler, a dispatch mode or z's own class sees each operation."""
    return is_compiling() or type(z) not in _ORDINARY or private.dispatch_mode_count() > 0


def mode_of(*tensors: Tensor | None) -> Mode:
    if not private.CAN_TELL_MODES:
        return Mode.REFERENCE
    transformed = private.transforms_are_active()
    if is_compiling() or private.dispatch_mode_count():
        plain = transformed or _is_exporting() or private.tensors_may_have_tangents()
        # The counter knows only torch's operations, and the formulas registered before it was made.
        counted = not is_compiling() and private.is_counting_flops()
        return Mode.REFERENCE if plain or counted else Mode.RECORDED
    if transformed:
        kinds = private.active_transforms()
        # An outer jvp would take a Function's own jvp for a constant.
        plain = "Functionalize" in kinds or kinds.count("Jvp") > 1
        return Mode.REFERENCE if plain else Mode.TRANSFORMED
    for x in tensors:
        if x is not None and not (type(x) in _ORDINARY and private.has_storage(x)):
            return Mode.REFERENCE
    return Mode.REFERENCE if torch.jit.is_tracing() else Mode.EAGER


def has_only_vmap_and_grad() -> bool:
    """Whether some transforms are active, and nothing else that would watch a call."""
    if mode_of() is not Mode.TRANSFORMED or private.tensors_may_have_tangents():
        return False
    return set(private.active_transforms()) <= {"Vmap", "Grad"}


def kernel_can_run_backward(*tensors: Tensor) -> bool:
    """Whether nothing will differentiate, batch or record the gradient made from these."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return False
    return mode_of(*tensors) is Mode.EAGER and not private.tensors_may_have_tangents()


def _is_exporting() -> bool:
    if torch.compiler.is_dynamo_compiling():
        from . import constants

        return constants.is_exporting()
    return torch.compiler.is_exporting()
