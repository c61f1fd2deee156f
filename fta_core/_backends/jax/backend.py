"""JAX arrays: the CPU kernels where they win, and elsewhere the reference, which XLA fuses."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp

from ..._arrays import add_bias, as_matrix, working
from ..._kernels import probe
from ..._kernels.cpu import loader
from ..._kernels.interface import (
    ActivationKernels,
    Gradients,
    LinearKernels,
    Unavailable,
    Wanted,
    tiled_shape,
)
from ..._table import Table
from ..._types import Array, Impl
from ..generic import Backend
from . import primitives
from .ffi import XLA_HOST
from .primitives import Call, why_no_kernel

NAME = "CPU kernels under XLA"


class _Activation:
    def forward(self, z: Array, table: Table) -> Array:
        (out,) = primitives.value.bind(_matrix(z, table), call=Call.of(table, 1))
        return out.reshape(tiled_shape(z.shape, table.layout))

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        arrays, call = (_matrix(z, table), _matrix(grad, table)), Call.of(table, 1, (0,))
        return primitives.pullback.bind(*arrays, call=call)[0].reshape(z.shape)


class _Linear:
    def forward(self, z: Array, weight: Array, bias: Array | None, table: Table) -> Array:
        (out,) = primitives.value.bind(*_arranged(table, z, weight), call=Call.of(table, 2))
        out = out.reshape(*z.shape[:-1], weight.shape[-1])
        return add_bias(jnp, out, bias)

    def backward(
        self, z: Array, weight: Array, grad: Array, table: Table, wanted: Wanted
    ) -> Gradients:
        if wanted.sparse:  # which rows are active is no static shape
            return primitives.PLAIN.linear_backward(z, weight, grad, table, "reference", wanted)
        arrays, call = _arranged(table, z, weight, grad), Call.of(table, 2, (0, 1))
        dz, dw = primitives.pullback.bind(*arrays, call=call)
        return Gradients(dz.reshape(z.shape), dw, None)


def _matrix(x: Array, table: Table) -> Array:
    return as_matrix(jnp, x).astype(table.layout.dtype)


def _arranged(table: Table, z: Array, weight: Array, *others: Array) -> list[Array]:
    """In the table's type, and of the weight's rank."""
    arrays = [x.astype(table.layout.dtype) for x in (z, weight, *others)]
    return [as_matrix(jnp, x) for x in arrays] if weight.ndim == 2 else arrays


def _outside_any_trace(check: Callable[..., probe.Kernels], *arguments: object) -> probe.Kernels:
    """Run a check on the CPU, outside of whatever is being traced."""
    cpu = jax.local_devices(backend="cpu")[0]
    with (
        jax.core.eval_context(),
        jax.default_device(cpu),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
    ):
        return check(*arguments)


class JaxBackend(Backend):
    def scope(self, z: Array) -> AbstractContextManager[None]:
        return primitives.usual_broadcasting()

    def asarray(self, z: Array) -> Array:
        return jnp.asarray(z)

    def device(self, z: Array) -> None:
        """An array made without a device follows z, even if z is sharded."""

    def upload(self, table: Table, z: Array) -> Table:
        return table  # NumPy's rows become constants of whichever program uses them

    def can_read(self, x: Array) -> bool:
        if isinstance(x, jax.core.Tracer) or isinstance(jnp.zeros(()), jax.core.Tracer):
            return False  # under `jit`, whatever is computed from x is traced, even if x is not
        return all(device.platform == "cpu" for device in x.devices())

    def activation_kernels(
        self, z: Array, grad: Array, table: Table
    ) -> ActivationKernels | Unavailable:
        if isinstance(found := why_no_kernel(z, grad) or loader.activation(XLA_HOST), Unavailable):
            return found
        check = functools.partial(
            _outside_any_trace, probe.check_activation_on_cpu, _Activation(), table
        )
        return probe.trusted(NAME, table.layout, check)

    def linear_kernels(self, z: Array, weight: Array, table: Table) -> LinearKernels | Unavailable:
        n, layout = weight.shape[-1], table.layout
        found = why_no_kernel(z, weight) or loader.linear(
            XLA_HOST, layout, weight.shape, working(weight)
        )
        if isinstance(found, Unavailable):
            return found
        check = functools.partial(
            _outside_any_trace, probe.check_linear_on_cpu, _Linear(), table, n
        )
        return probe.trusted(NAME, (layout, n), check)

    def dense_linear(
        self, z: Array, weight: Array, bias: Array | None, table: Table, impl: Impl
    ) -> Array:
        dense = functools.partial(super().dense_linear, table=table, impl=impl)
        return (dense if impl == "reference" else jax.checkpoint(dense))(z, weight, bias)


JAX = JaxBackend(jnp)
