"""Run the kernel of a tensor's device, or the reference where it has none. No autograd here."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import array_api_compat.torch as xp
import numpy as np
import torch
from torch import Tensor

from .. import _kernels
from .._arrays import WORKING
from .._table import Spec, Table, build
from . import generic
from .torch_modes import transformed

F = TypeVar("F", bound=Callable[..., Any])

_WORKING = {getattr(torch, name): working for name, working in WORKING.items()}
_KERNELS = {"cpu": "cpu"}


def constant(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds it takes to import Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def module(device: str) -> ModuleType | None:
    return _kernels.load(_KERNELS[device]) if device in _KERNELS else None


@constant
def require(device: str) -> None:
    if module(device) is None:
        generic.refuse_kernel("kernel", f"there is none on {device} (the CPU's needs Numba)")


def table(spec: Spec, z: Tensor) -> Table:
    """The table for a direct call to a kernel."""
    dtype = _WORKING[z.dtype]
    return build(spec, dtype) if z.is_cpu else _resident(spec, dtype, z.device)


def traceable_table(spec: Spec, z: Tensor) -> Table:
    """The table as a tensor that any tracer can keep."""
    dtype = _WORKING[z.dtype]
    if not torch.compiler.is_dynamo_compiling():
        return _upload(spec, dtype, z.device)
    rows, ramp, width = _baked(*spec, dtype, z.device)
    if transformed():  # Dynamo cannot slice a constant under a transform: make it in the graph
        rows = torch.tensor(rows.tolist(), dtype=rows.dtype, device=z.device)
    return Table(rows, ramp, width)


def _upload(spec: Spec, dtype: str, device: torch.device) -> Table:
    host = build(spec, dtype)
    return host.on(torch.tensor(host.rows, device=device))


@functools.cache  # never evicted: a captured CUDA graph holds the table's address
def _resident(spec: Spec, dtype: str, device: torch.device) -> Table:
    with torch.inference_mode(False), torch._C._DisableFuncTorch():  # it outlives both
        return _upload(spec, dtype, device)


@constant
def _baked(*args: Any) -> tuple[Any, ...]:
    *spec, dtype, device = args
    return tuple(_resident(Spec(*spec), dtype, device))


def to_numpy(x: Tensor) -> np.ndarray:
    return (x.float() if x.element_size() == 2 else x).numpy(force=True)


def from_numpy(x: np.ndarray, like: Tensor) -> Tensor:
    """Outputs come from NumPy, whose large arrays get huge pages and so fill several times faster."""
    out = torch.from_numpy(x) if x.size else like.new_empty(x.shape)
    return out if out.dtype == like.dtype else out.to(like.dtype)


def on_host(table: Table) -> Table:
    return table.on(table.rows.numpy()) if isinstance(table.rows, Tensor) else table


def _run(name: str, table: Table, z: Tensor, *others: Tensor) -> Tensor:
    kernels = module("cpu" if z.is_cpu else z.device.type)
    if kernels is None:
        table = table.on(torch.as_tensor(table.rows, device=z.device))
        # Detached, as autograd forbids changing a view made inside a Function in place.
        return getattr(generic, name)(xp, z, *others, table).contiguous().detach()
    arrays = map(to_numpy, (z, *others))
    return from_numpy(getattr(kernels, name)(*arrays, on_host(table), torch.get_num_threads()), z)


def forward(z: Tensor, table: Table) -> Tensor:
    return _run("forward", table, z)


def backward(z: Tensor, grad: Tensor, table: Table) -> Tensor:
    return _run("backward", table, z, grad)
