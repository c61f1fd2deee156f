"""JAX arrays: the CPU kernels where they win, and elsewhere the reference, which XLA fuses."""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp

from ..._arrays import add_bias
from ..._table import Table
from ..._types import Array, Impl
from .. import rule
from ..generic import Backend
from ..operations import choose
from . import primitives


class JaxBackend(rule.Bound, Backend):
    def apply(
        self, terms: rule.Terms, opened: rule.Slots, table: Table, impl: Impl, bias: Array = None
    ) -> Sequence[Array]:
        run = choose(impl, primitives.kernels_for, terms, table, impl)
        if run is None:
            run = functools.partial(rule.evaluate, primitives.PLAIN, table=table, impl="reference")
            if terms[rule.WEIGHT] is not None and impl != "reference":
                run = jax.checkpoint(run, static_argnums=(1,))  # so that the tiles are not kept
        first, *others = run(terms, opened)
        return rule.rounded(jnp, terms, opened, [add_bias(jnp, first, bias), *others])

    def scope(self, z: Array) -> AbstractContextManager[None]:
        return primitives.usual_broadcasting()

    def asarray(self, z: Array) -> Array:
        return jnp.asarray(z)

    def device(self, z: Array) -> None:
        """An array made without a device follows z, even if z is sharded."""

    def arange(self, count: int, like: Array) -> Array:
        return jnp.arange(count)  # jax2onnx refuses a device, even None

    def upload(self, table: Table, z: Array) -> Table:
        return table  # NumPy's rows become constants of whichever program uses them

    def can_read(self, x: Array) -> bool:
        if isinstance(x, jax.core.Tracer) or isinstance(jnp.zeros(()), jax.core.Tracer):
            return False  # under `jit`, whatever is computed from x is traced, even if x is not
        return all(device.platform == "cpu" for device in x.devices())


JAX = JaxBackend(jnp)
