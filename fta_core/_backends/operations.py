"""The four operations that every backend runs, and the one choice between kernel and reference."""

import os
from collections.abc import Callable
from typing import TypeVar

from .. import _plain
from .._arrays import add_bias, as_matrix, cast, working
from .._kernels.cpu import loader
from .._kernels.cpu.runtime.launch import Host
from .._kernels.interface import (
    ActivationKernels,
    Gradients,
    LinearKernels,
    Rows,
    Unavailable,
    Wanted,
)
from .._table import Table
from .._types import Array, Impl, Namespace

Kernels = TypeVar("Kernels")

_SETTING = os.environ.get("FTA_IMPL") or "auto"
if _SETTING not in ("auto", "reference"):
    raise ValueError(f"FTA_IMPL must be 'auto' or 'reference', got {_SETTING!r}")
KERNELS_ARE_OFF = _SETTING == "reference"


def choose(
    impl: Impl, find: Callable[..., Kernels | Unavailable], *arguments: object
) -> Kernels | None:
    """The kernels to run, or None for the reference. ``find`` gives them, or why it cannot."""
    if impl == "reference":
        return None
    if impl not in ("auto", "kernel"):
        raise ValueError(f"impl must be 'auto', 'reference' or 'kernel', got {impl!r}")
    found = (
        Unavailable("FTA_IMPL=reference turns kernels off") if KERNELS_ARE_OFF else find(*arguments)
    )
    if not isinstance(found, Unavailable):
        return found
    if impl == "kernel":
        raise RuntimeError(f"impl='kernel' was asked for, but {found.reason}")
    return None


class Operations:
    """On arrays whose features are last. A subclass says which kernels it has."""

    no_kernel = Unavailable("this kind of array has none")

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp

    def activation_kernels(
        self, z: Array, grad: Array, table: Table
    ) -> ActivationKernels | Unavailable:
        """For z and a gradient of this type."""
        return self.no_kernel

    def linear_kernels(self, z: Array, weight: Array, table: Table) -> LinearKernels | Unavailable:
        return self.no_kernel

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def forward(self, z: Array, table: Table, impl: Impl, direction: Array = None) -> Array:
        """``(…, d)`` → ``(…, d·k)``: the tiles' values, or their slopes times a direction."""
        kernels = choose(impl, self.activation_kernels, z, z, table)
        if direction is None:
            out = kernels.forward(z, table) if kernels else _plain.forward(self.xp, z, table)
        elif tangent := getattr(kernels, "tangent", None):  # which only a CPU has
            out = tangent(z, direction, table)
        else:
            out = _plain.tangent(self.xp, z, direction, table)
        return cast(self.xp, out, z.dtype)

    def backward(self, z: Array, grad: Array, table: Table, impl: Impl) -> Array:
        if kernels := choose(impl, self.activation_kernels, z, grad, table):
            return cast(self.xp, kernels.backward(z, grad, table), z.dtype)
        return _plain.backward(self.xp, z, grad, table)

    def linear(
        self, z: Array, weight: Array, bias: Array, table: Table, impl: Impl,
        direction: Array = None,
    ) -> Array:  # fmt: skip
        """The result has the weight's type."""
        if kernels := choose(impl, self.linear_kernels, z, weight, table):
            return cast(self.xp, kernels.forward(z, weight, bias, table, direction), weight.dtype)
        tiles = cast(self.xp, self.forward(z, table, impl, direction), weight.dtype)
        return add_bias(self.xp, self.matmul(tiles, weight), bias)

    def linear_with_sparse_gradient(
        self, z: Array, weight: Array, bias: Array, table: Table, impl: Impl
    ) -> Array:
        raise ValueError("only torch's autodiff has sparse gradients: use fta_matmul_vjp")

    def linear_backward(
        self, z: Array, weight: Array, grad: Array, table: Table, impl: Impl, wanted: Wanted,
        direction: Array = None,
    ) -> Gradients:  # fmt: skip
        """The caller rounds each gradient to its array's type."""
        if kernels := choose(impl, self.linear_kernels, z, weight, table):
            return kernels.backward(z, weight, grad, table, wanted, direction)
        return self.dense_linear_backward(z, weight, grad, table, impl, wanted, direction)

    def dense_linear_backward(
        self, z: Array, weight: Array, grad: Array, table: Table, impl: Impl, wanted: Wanted,
        direction: Array = None,
    ) -> Gradients:  # fmt: skip
        """The activation is made again, once its own gradient is freed."""
        xp, dz = self.xp, None
        if wanted.z:
            transposed = xp.matrix_transpose(cast(xp, weight, grad.dtype))
            dz = self.backward(z, self.matmul(grad, transposed), table, impl)
        if not wanted.weight:
            return Gradients(dz, None)
        tiles = cast(xp, self.forward(z, table, impl, direction), grad.dtype)
        if weight.ndim == 2:
            tiles, grad = as_matrix(xp, tiles), as_matrix(xp, grad)
        if wanted.sparse:
            (active,) = xp.nonzero(xp.any(tiles != 0, axis=0))
            values = self.matmul(xp.matrix_transpose(xp.take(tiles, active, axis=1)), grad)
            return Gradients(dz, Rows(active, values))
        return Gradients(dz, self.matmul(xp.matrix_transpose(tiles), grad))


class OnCpu(Operations):
    """With the CPU kernels, for a library whose arrays one host serves."""

    def __init__(self, xp: Namespace, host: Host) -> None:
        super().__init__(xp)
        self.host = host

    def activation_kernels(
        self, z: Array, grad: Array, table: Table
    ) -> ActivationKernels | Unavailable:
        return loader.activation(self.host)

    def linear_kernels(self, z: Array, weight: Array, table: Table) -> LinearKernels | Unavailable:
        return loader.linear(self.host, table.layout, weight.shape, working(weight))
