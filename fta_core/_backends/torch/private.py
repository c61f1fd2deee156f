"""The private interfaces of torch that this backend uses.

None is needed. If torch drops one, calls take a slower way to the same result.
"""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

_C: Any = torch._C

try:  # No public function tells whether a kernel may touch a tensor's memory.
    transforms_are_active: Callable[[], bool] = _C._are_functorch_transforms_active
    dispatch_mode_count: Callable[[], int] = _C._len_torch_dispatch_stack
    has_storage: Callable[[torch.Tensor], bool] = _C._has_storage
    from torch._functorch import pyfunctorch

    _interpreters = _C._functorch.get_interpreter_stack
    CAN_TELL_MODES = all(
        hasattr(forward_ad, x) for x in ("_current_level", "_set_fwd_grad_enabled")
    )
except (AttributeError, ImportError):
    CAN_TELL_MODES = False  # so everything runs the reference, as if it were watched
    dispatch_mode_count = lambda: 1  # noqa: E731


def is_functionalizing() -> bool:
    return any(level.key().name == "Functionalize" for level in _interpreters())


def is_only_under_jvp() -> bool:
    return [level.key().name for level in _interpreters() or ()] == ["Jvp"]


def outside_the_transform() -> contextlib.AbstractContextManager[object]:
    return pyfunctorch.temporarily_pop_interpreter_stack()


def with_outer_tangents() -> contextlib.AbstractContextManager[object]:
    """Otherwise an outer `jvp` would take the result of a Function's ``jvp`` for a constant."""
    return forward_ad._set_fwd_grad_enabled(True)


def unseen_by_export(z: torch.Tensor) -> contextlib.AbstractContextManager[object]:
    """A context in which a new tensor becomes a constant on z's device.

    Otherwise `torch.export` keeps it on the CPU, and the program copies it over at every call.
    """
    disable = getattr(torch.utils._python_dispatch, "_disable_current_modes", None)
    is_real = z.is_meta or (not z.is_cpu and torch.accelerator.is_available())
    if disable and is_real and torch.compiler.is_exporting():
        return disable()
    return contextlib.nullcontext()


def is_counting_flops() -> bool:
    stack = getattr(torch.utils._python_dispatch, "_get_current_dispatch_mode_stack", list)
    return any("FlopCounter" in type(mode).__name__ for mode in stack())


def tensors_may_have_tangents() -> bool:
    return not CAN_TELL_MODES or forward_ad._current_level >= 0


def is_view(x: torch.Tensor) -> bool:
    return getattr(x, "_base", x) is not None


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """``function.apply`` without its preparation for transforms, which the caller rules out."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


def _find_openmp() -> Callable[[int, int, int, int], None] | None:
    """``GOMP_parallel(function, argument, threads, flags)`` of the OpenMP that torch links."""
    try:
        parallel = ctypes.CDLL(_C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return None
    parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    parallel.restype = None
    return parallel


openmp_parallel = _find_openmp()
