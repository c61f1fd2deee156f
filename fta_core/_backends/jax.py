"""JAX arrays: the reference, which XLA fuses."""

import functools

import jax

from .._table import Table
from .._types import Array, Impl
from .generic import Backend


class JaxBackend(Backend):
    def asarray(self, z: Array) -> Array:
        return jax.numpy.asarray(z)

    def device(self, z: Array) -> None:
        """An array made without a device follows z, even if z is sharded."""

    def dense_linear(
        self, z: Array, weight: Array, bias: Array | None, table: Table, impl: Impl
    ) -> Array:
        dense = functools.partial(super().dense_linear, table=table, impl=impl)
        return (dense if impl == "reference" else jax.checkpoint(dense))(z, weight, bias)


JAX = JaxBackend(jax.numpy)
