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


@constant
def require(device: str) -> None:
    if device != "cpu" or _kernels.load("cpu") is None:
        generic.refuse_kernel("kernel", f"there is none on {device} (the CPU's needs Numba)")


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
    return _run("forward", key, z)


def backward(z: Tensor, grad: Tensor, key: str) -> Tensor:
    return _run("backward", key, z, grad)


def _run(name: str, key: str, z: Tensor, *others: Tensor) -> Tensor:
    dtype = z.dtype
    if z.is_cpu and (cpu := _kernels.on_cpu(key, WORKING_TYPE[dtype])):
        out = getattr(cpu, name)(TORCH_HOST, z, *others)
        return out if out.dtype is dtype else out.to(dtype)
    table = resident(key, WORKING_TYPE[dtype], z.device)
    # Detached, as autograd forbids changing in place a view that was made inside a Function.
    return getattr(generic, name)(xp, z, *others, table).contiguous().detach()
