"""Run the kernel of a tensor's device, or the reference where it has none. No autograd here."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import array_api_compat.torch as xp
import torch
from torch import Tensor

from .. import _kernels
from .._arrays import WORKING
from .._table import Table, build
from . import generic
from .torch_host import TORCH_HOST

F = TypeVar("F", bound=Callable[..., Any])

WORKING_TYPE = {getattr(torch, name): working for name, working in WORKING.items()}


def constant(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds it takes to import Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@functools.cache
def _triton(device: torch.device) -> Any:
    """The Triton kernels, if they can run on this device."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (7, 0):
        return None
    kernels = _kernels.load("triton")
    return kernels if kernels and kernels.can_launch() else None


@constant
def require(device: torch.device) -> None:
    if not (_kernels.load("cpu") if device.type == "cpu" else _triton(device)):
        reason = f"none runs on {device}: the CPU's need Numba, and a GPU's need Triton"
        generic.refuse_kernel("kernel", reason)


@constant
def upload_early(key: str, dtype: str, device: torch.device) -> None:
    """Upload while compiling: later, the table would land in a CUDA graph's private memory."""
    if device.type == "cuda":
        resident(key, dtype, device)


@constant
def listed(key: str, dtype: str) -> tuple[Any, int, int]:
    """The table in Python numbers, which Dynamo can put in a graph."""
    rows, ramp, width = build(key, dtype)
    return rows.tolist(), ramp, width


@functools.cache  # never evicted: a captured CUDA graph holds the table's address
def resident(key: str, dtype: str, device: torch.device) -> Table:
    table = build(key, dtype)
    return table.on(torch.tensor(table.rows, device=device))


def forward(z: Tensor, key: str) -> Tensor:
    dtype = z.dtype
    if z.is_cpu and (cpu := _kernels.on_cpu(key, WORKING_TYPE[dtype])):
        out = cpu.forward(TORCH_HOST, z)
        return out if dtype.itemsize > 2 else out.to(dtype)
    return _elsewhere("forward", key, z)


def backward(z: Tensor, grad: Tensor, key: str) -> Tensor:
    dtype = z.dtype
    if z.is_cpu and (cpu := _kernels.on_cpu(key, WORKING_TYPE[dtype])):
        out = cpu.backward(TORCH_HOST, z, grad)
        return out if dtype.itemsize > 2 else out.to(dtype)
    return _elsewhere("backward", key, z, grad)


def _elsewhere(name: str, key: str, z: Tensor, *others: Tensor) -> Tensor:
    table = resident(key, WORKING_TYPE[z.dtype], z.device)
    if triton := _triton(z.device):
        with torch.cuda.device(z.device):
            return getattr(triton, name)(z, *others, table)
    # Detached, as autograd forbids changing in place a view that was made inside a Function.
    return getattr(generic, name)(xp, z, *others, table).contiguous().detach()
