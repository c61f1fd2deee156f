"""What torch is doing around a call, and so which way the call must go. Only this file asks."""

import contextlib
import enum
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_compiling

from . import private

_ORDINARY = Tensor, torch.nn.Parameter


class Way(enum.Enum):
    DIRECT = enum.auto()  # the tensors hold data, and nothing will differentiate the result
    AUTOGRAD = enum.auto()  # they hold data, and autograd may differentiate it
    TRANSFORMED = enum.auto()  # under vmap, grad, jvp or the like, whether compiled or not
    RECORDED = enum.auto()  # by a compiler or a dispatch mode, which would miss a direct call
    PLAIN = enum.auto()  # only torch's own operations will do


DIRECT, AUTOGRAD, TRANSFORMED, RECORDED, PLAIN = Way  # a global is faster to look up
EAGER = DIRECT, AUTOGRAD


def way_for(*tensors: Tensor | None) -> Way:
    if not private.CAN_TELL_MODES:
        return PLAIN
    if is_compiling() or private.dispatch_mode_count() or private.transforms_are_active():
        return _when_watched()
    needs_graph = False
    for x in tensors:
        if x is not None:
            if not (type(x) in _ORDINARY and private.has_storage(x)):
                return PLAIN
            needs_graph = needs_graph or x.requires_grad
    if torch.jit.is_tracing():
        return PLAIN
    needs_graph = needs_graph and torch.is_grad_enabled()
    return AUTOGRAD if needs_graph or private.tensors_may_have_tangents() else DIRECT


def is_plain_step(*tensors: Tensor | None) -> bool:
    may_be = torch.is_grad_enabled() and way_for(*tensors) is AUTOGRAD
    return may_be and not private.tensors_may_have_tangents()


def _when_watched() -> Way:
    is_transformed = private.transforms_are_active()
    if is_in_dynamo():
        from . import constants

        is_plain = constants.is_exporting()
    else:
        # Functionalizing takes no autograd.Function, and FLOPs are known only of torch's own.
        is_plain = torch.compiler.is_exporting() or private.is_counting_flops()
        is_plain = is_plain or (is_transformed and private.is_functionalizing())
    if is_plain:
        return PLAIN
    return TRANSFORMED if is_transformed or private.tensors_may_have_tangents() else RECORDED


is_in_dynamo = torch.compiler.is_dynamo_compiling
may_have_tangents = private.tensors_may_have_tangents


def is_exporting_to_onnx() -> bool:
    """The first tests spare other calls the import of `torch.onnx`."""
    is_recorded = not is_in_dynamo() and (is_compiling() or torch.jit.is_tracing())
    return is_recorded and torch.onnx.is_in_onnx_export()


def is_watched(z: Tensor) -> bool:
    """Whether a compiler, a dispatch mode or z's own class sees each operation."""
    return is_compiling() or type(z) not in _ORDINARY or private.dispatch_mode_count() > 0


@contextlib.contextmanager
def for_tangents(*tensors: Tensor | None) -> Iterator[list[Tensor | None]]:
    """The tensors without their own tangents, and a mode in which any outer `jvp` sees their use.

    With no outer transform, it steps out of `func.jvp`, which is slow to call a Function.
    """
    is_alone = private.is_only_under_jvp()
    with private.with_outer_tangents():
        found = [x if x is None else unpack_dual(x, level=0).primal for x in tensors]
        if not is_alone:
            yield found
            return
        with private.outside_the_transform():
            yield [x if x is None else torch.func.debug_unwrap(x) for x in found]
