"""Specialise and launch the kernels of cuda.cu. A `Device` does the compiling and allocating."""

import functools
from collections.abc import Callable
from importlib import resources
from typing import Protocol

import numpy as np

from ... import _reference, _table
from ..._arrays import dtype_name
from ..._table import Layout, Table
from ..._types import Array, DType, Shape
from ..interface import tiled_shape
from . import geometry
from .checks import check_arrays

Launch = Callable[[Shape, Shape, tuple[Array, ...]], None]  # the grid, the block, the arguments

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

    def empty(self, shape: Shape, dtype: DType) -> Array: ...
    def contiguous(self, x: Array) -> Array: ...
    def kernel(self, source: str, name: str) -> Launch: ...


@functools.cache
def source(stored: str, grad: str, layout: Layout) -> str:
    """The source for these types and this shape of table. Bounds and η are data."""
    types = {"Stored": stored, "Grad": grad, "Real": layout.dtype}
    constants = {name: getattr(m, name) for m, names in _CONSTANTS.items() for name in names}
    constants |= {"RAMP": layout.ramp, "ROWS": layout.rows, "K": layout.k, "WIDTH": layout.width}
    return "\n".join(
        [f"#include <{header}>" for dtype, header in _HEADERS.items() if dtype in (stored, grad)]
        + [f"typedef {_TYPES[dtype]} {name};" for name, dtype in types.items()]
        + [f"constexpr int {name} = {value};" for name, value in constants.items()]
        + [resources.files(__package__).joinpath("cuda.cu").read_text("utf-8")]
    )


class Activation:
    def __init__(self, device: Device) -> None:
        self.device = device

    def forward(self, z: Array, table: Table) -> Array:
        out = self.device.empty(tiled_shape(z.shape, table.layout), z.dtype)
        blocks = geometry.forward_blocks(out.size, z.itemsize, table.layout)
        return self._launch("forward", blocks, z, None, table, out)

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        out = self.device.empty(z.shape, z.dtype)
        return self._launch("backward", geometry.backward_blocks(z.size), z, grad, table, out)

    def _launch(
        self, name: str, blocks: int, z: Array, grad: Array | None, table: Table, out: Array
    ) -> Array:
        check_arrays(z, grad, table)
        if blocks:
            inputs = (z,) if grad is None else (z, grad)
            text = source(dtype_name(z), dtype_name(inputs[-1]), table.layout)
            # A kernel sees only an array's address, and would misread a view.
            args = *map(self.device.contiguous, (*inputs, table.rows)), out, np.uint64(z.size)
            self.device.kernel(text, name)((blocks,), (geometry.THREADS,), args)
        return out
