"""The backend of any Array API library, and the base of the rest."""

import weakref
from collections.abc import Hashable
from contextlib import AbstractContextManager

import array_api_compat
import numpy as np

from .. import _plain
from .._arrays import WORKING, cast, dtype_name, working
from .._kernels.interface import PositionKernels, SparseKernels, Unavailable, bad_edges
from .._spec import Spec
from .._table import Table
from .._types import Array, DType, Impl
from .operations import Operations, choose

IN_GRAPHS: dict[int, Table] = {}  # a captured CUDA graph holds these tables' addresses for good


class Uploads:
    """Copies of NumPy tables on devices. Each is freed with its original."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, Hashable], Table] = {}

    def get(self, original: Table, device: Hashable) -> Table | None:
        return self._copies.get((id(original.rows), device))

    def keep(self, original: Table, device: Hashable, copy: Table) -> None:
        key = id(original.rows), device
        self._copies[key] = copy
        weakref.finalize(original.rows, self._copies.pop, key, None)


class Backend(Operations):
    """A library's operations, and what the Array API leaves open about its arrays."""

    def scope(self, z: Array) -> AbstractContextManager[object]:
        """The context to compute in. NumPy would warn of the branches that `where` discards."""
        return np.errstate(all="ignore")

    def asarray(self, z: Array) -> Array:
        return z

    def floating(self, z: Array, name: str = "z") -> Array:
        """``z`` as a floating-point array of this library."""
        z = self.asarray(z)
        dtype = dtype_name(z)
        if dtype in WORKING:
            return z
        if dtype.startswith(("int", "uint", "bool", "longlong", "ulonglong")):
            return self.xp.astype(z, self.default_float())
        raise TypeError(f"{name} must hold real numbers of 16, 32 or 64 bits, got dtype {z.dtype}")

    def default_float(self) -> DType:
        return self.xp.__array_namespace_info__().default_dtypes()["real floating"]

    def product_type(self, z: Array, weight: Array) -> DType:
        return z.dtype if z.dtype == weight.dtype else self.xp.result_type(z.dtype, weight.dtype)

    def device(self, z: Array) -> object:
        """Where arrays that meet z must be, or None if the library places them itself."""
        return array_api_compat.device(z)

    def arange(self, count: int, like: Array) -> Array:
        return self.xp.arange(count, device=self.device(like))

    def move_input_axes(
        self, z: Array, source: int | tuple[int, int], target: int | tuple[int, int]
    ) -> Array:
        return self.xp.moveaxis(z, source, target)

    def moveaxis(
        self, out: Array, source: int | tuple[int, int], target: int | tuple[int, int], like: Array
    ) -> Array:
        """Move the axes of an output into place; ``like`` is the caller's input."""
        return self.xp.moveaxis(out, source, target)

    def matmul(self, a: Array, b: Array) -> Array:
        return cast(self.xp, a @ b, b.dtype)  # NumPy widens bfloat16

    def from_numpy(self, array: np.ndarray, like: Array) -> Array:
        """The array in this library, on the device of ``like``."""
        return self.xp.asarray(array, device=self.device(like))

    def upload(self, table: Table, z: Array) -> Table:
        """A NumPy table in z's library and on its device."""
        return Table(self.from_numpy(table.rows, z), table.layout)

    def table(self, spec: Spec, z: Array) -> Table:
        """The table to use with z, in its working type."""
        return self.upload(spec.table(working(z)), z)

    def forward_on_axis(self, z: Array, axis: int, table: Table, impl: Impl) -> Array | None:
        """The flattened activation, if there is a faster way than moving the features last."""
        return None

    def sparse_kernels(self, z: Array) -> SparseKernels | Unavailable:
        return Unavailable("fta_sparse has none for this kind of array")

    def can_read(self, x: Array) -> bool:
        """Whether x holds numbers that can be read now, without waiting for another device."""
        return False

    def position_kernels(
        self, z: Array, edges: Array, gaps: Array | None
    ) -> PositionKernels | Unavailable:
        return Unavailable("tile_position has none for this kind of array")

    def position(self, z: Array, edges: Array, gaps: Array | None, impl: Impl) -> Array:
        """`tile_position`, on arrays of one working type whose features are last."""
        if kernels := choose(impl, self.position_kernels, z, edges, gaps):
            return self.run_position_kernels(kernels, z, edges, gaps)
        if self.can_read(edges) and not self.xp.all(_plain.are_in_order(self.xp, edges)):
            raise bad_edges(edges)
        return _plain.position(self.xp, z, edges, gaps, self.arange(edges.shape[0], z))

    def run_position_kernels(
        self, kernels: PositionKernels, z: Array, edges: Array, gaps: Array | None
    ) -> Array:
        return kernels.forward(z, edges, gaps, wants_widths=False).out
