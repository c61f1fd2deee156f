"""The reference on whole arrays: the backend of any Array API library, and the base of the rest."""

import contextlib
from typing import Any, Literal

import array_api_compat

from .. import _reference
from .._arrays import cast, merge, split, working
from .._reference import Array, Namespace
from .._table import Table, build

Impl = Literal["auto", "reference", "kernel"]


def forward(xp: Namespace, z: Array, table: Table) -> Array:
    """``(…, d)`` → ``(…, d·k)``, computed in the table's type and rounded once to z's."""
    out = _reference.values(xp, _by_row(xp, z, table, 1), table.tiles())
    return cast(xp, merge(xp, out, 3), z.dtype)


def backward(xp: Namespace, z: Array, grad: Array, table: Table) -> Array:
    """The gradient of ``z``, from that of the output."""
    factor = _by_row(xp, grad, table, table.k)
    terms = _reference.times_slopes(xp, _by_row(xp, z, table, 1), table.tiles(), factor)
    return cast(xp, merge(xp, xp.sum(terms, axis=-1)), z.dtype)


def tangent(xp: Namespace, z: Array, direction: Array, table: Table) -> Array:
    """The change of the output as ``z`` moves along ``direction``."""
    factor = _by_row(xp, direction, table, 1)
    terms = _reference.times_slopes(xp, _by_row(xp, z, table, 1), table.tiles(), factor)
    return cast(xp, merge(xp, terms, 3), z.dtype)


def _by_row(xp: Namespace, x: Array, table: Table, last: int) -> Array:
    return split(xp, cast(xp, x, table.rows.dtype), table.rows.shape[0], last)


def refuse_kernel(impl: Impl, reason: str) -> None:
    """Stop ``impl="kernel"`` from falling back to the reference."""
    if impl == "kernel":
        raise RuntimeError(f"impl='kernel' was asked for, but {reason}")


def same_device(z: Array, other: Array, name: str) -> None:
    if other.device != z.device:
        raise ValueError(f"z is on {z.device}, but {name} is on {other.device}")


class Backend:
    """Runs the reference, and leaves gradients to the library's own autodiff."""

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp

    @staticmethod
    def of(z: Any) -> "Backend | None":
        if array_api_compat.is_array_api_obj(z):
            return Backend(array_api_compat.array_namespace(z))
        return None

    def scope(self, z: Any) -> Any:
        """A context in which new arrays go to z's device."""
        return contextlib.nullcontext()

    def check_devices(self, z: Array, other: Array, name: str) -> None:
        """Only needed where kernels read raw addresses: libraries check for themselves."""

    def asarray(self, z: Any) -> Array:
        return z

    def ready(self, z: Any) -> bool:
        """A quick test that z is in floating point and has an axis. False is always safe."""
        return False

    def default_float(self, z: Array) -> Any:
        return self.xp.__array_namespace_info__().default_dtypes()["real floating"]

    def moveaxis(self, out: Array, source: Any, target: Any, like: Array) -> Array:
        """Move the axes of an output into place; ``like`` is the caller's input."""
        return self.xp.moveaxis(out, source, target)

    def table(self, key: str, z: Array) -> Table:
        """The table in z's library, on its device and in its working type."""
        table = build(key, working(z))
        # JAX moves an array without a device to wherever z is, even if z is sharded.
        device = None if array_api_compat.is_jax_array(z) else array_api_compat.device(z)
        return table.on(self.xp.asarray(table.rows, device=device))

    def forward(self, z: Array, key: str, impl: Impl) -> Array:
        refuse_kernel(impl, f"there is none for {type(z).__name__}")
        return forward(self.xp, z, self.table(key, z))

    def backward(self, z: Array, grad: Array, key: str, impl: Impl) -> Array:
        refuse_kernel(impl, f"there is none for {type(z).__name__}")
        return backward(self.xp, z, grad, self.table(key, z))
