"""Specialise and launch the kernels of cuda.cu. A `Device` does the compiling and allocating."""

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any, Protocol

import numpy as np

from .. import _reference, _table
from .._arrays import WORKING, dtype_name
from .._reference import Array
from .._table import Table
from . import geometry

OPTIONS = "--std=c++17", "--fmad=false"

_TYPES = {"float32": "float", "float64": "double", "float16": "__half", "bfloat16": "__nv_bfloat16"}
_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
_CONSTANTS = {
    _reference: ("CONTINUOUS", "ONE_HOT"),
    _table: ("ETA", "INVERSE_ETA", "ORIGIN", "SCALE", "EDGES"),
    geometry: ("THREADS", "STORE", "STEPS"),
}


class Device(Protocol):
    """CuPy, or the conformance suite's stand-in for a GPU."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array: ...
    def contiguous(self, x: Array) -> Array: ...
    def kernel(self, source: str, name: str) -> Callable[[Any, Any, Any], None]: ...


@functools.cache
def source(stored: str, grad: str, ramp: int, rows: int, k: int, width: int) -> str:
    """The source for these types and this shape of table. Bounds and η are data."""
    types = {"Stored": stored, "Grad": grad, "Real": WORKING[stored]}
    constants = {name: getattr(m, name) for m, names in _CONSTANTS.items() for name in names}
    constants |= {"RAMP": ramp, "ROWS": rows, "K": k, "WIDTH": width}
    return "\n".join(
        [f"#include <{header}>" for dtype, header in _HEADERS.items() if dtype in (stored, grad)]
        + [f"typedef {_TYPES[dtype]} {name};" for name, dtype in types.items()]
        + [f"constexpr int {name} = {value};" for name, value in constants.items()]
        + [resources.files(__package__).joinpath("cuda.cu").read_text("utf-8")]
    )


def forward(device: Device, z: Array, table: Table) -> Array:
    out = device.empty((*z.shape[:-1], z.shape[-1] * table.k), z.dtype)
    blocks = geometry.forward_blocks(out.size, z.itemsize, table)
    return _launch(device, "forward", blocks, (z,), table, out)


def backward(device: Device, z: Array, grad: Array, table: Table) -> Array:
    out = device.empty(z.shape, z.dtype)
    return _launch(device, "backward", geometry.backward_blocks(z.size), (z, grad), table, out)


def _launch(
    device: Device, name: str, blocks: int, inputs: tuple[Array, ...], table: Table, out: Array
) -> Array:
    if blocks:
        z, shape = inputs[0], (table.rows.shape[0], table.k, table.width)
        text = source(dtype_name(z), dtype_name(inputs[-1]), table.ramp, *shape)
        # A kernel sees only an array's address, and would misread a view.
        args = *map(device.contiguous, inputs), table.rows, out, np.uint64(z.size)
        device.kernel(text, name)((blocks,), (geometry.THREADS,), args)
    return out
