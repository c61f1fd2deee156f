"""JAX arrays: the reference, which XLA fuses."""

import functools

import jax

from .._reference import Array
from .generic import Backend, Impl


class JaxBackend(Backend):
    def device(self, z: Array) -> None:
        """An array made without a device follows z, even if z is sharded."""

    def matmul(self, z: Array, weight: Array, key: str, impl: Impl) -> Array:
        dense = functools.partial(super().matmul, key=key, impl=impl)
        return (dense if impl == "reference" else jax.checkpoint(dense))(z, weight)


JAX = JaxBackend(jax.numpy)
