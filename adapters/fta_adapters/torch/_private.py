"""Every private interface of torch that the modules use. These have no public substitute."""

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.utils._pytree import tree_map

__all__ = ["BatchNorm", "as_plain_tensors", "require", "tree_map", "writes_to"]

as_plain_tensors = torch._C.DisableTorchFunctionSubclass


def writes_to(buffer: Tensor) -> int | None:
    """A count of the writes in place, except those through ``.data``. Inference mode keeps none."""
    return None if buffer.is_inference() else buffer._version


def require(condition: Tensor, message: str) -> None:
    """Make a compiled graph raise unless the condition holds everywhere."""
    # Under `vmap`, `all` would keep a value per example. Exporters know nothing else, however.
    is_transformed = torch._C._are_functorch_transforms_active()
    torch._assert_async(
        torch._is_all_true(condition) if is_transformed else condition.all(), message
    )
