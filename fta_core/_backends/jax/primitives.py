"""The kernels as JAX primitives, which keep every transformation that plain operations have.

Three primitives serve both the activation and the fused product. Their operands are the *primals*,
which are z and perhaps a weight of the same rank, and then:

- `value` takes no more, and gives the output;
- `tangent` takes the tangents of the ``moving`` primals, and gives the output's;
- `pullback` takes the output's gradient, and gives those of the ``moving`` primals.

Reverse mode linearises `value` to `tangent` and transposes that to `pullback`, so it runs two
kernels. Each primitive has a twin in plain operations, for higher derivatives, other devices,
sharded arrays and export.

The table is a parameter and no operand. JAX treats an operand as data: a batched ``cond`` would
give each example a copy of it, and zeros to those that take the other branch.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..._kernels.cpu import loader
from ..._kernels.interface import Unavailable, Wanted, tiled_shape
from ..._table import Layout, Table
from ..._types import Array
from ..operations import Operations
from . import private
from .ffi import XLA_HOST

PLAIN = Operations(jnp)

Arrays = Sequence[Array]
Rule = Callable[..., Arrays]


@dataclass(frozen=True)
class Call:
    """The parameter of each primitive."""

    layout: Layout
    packed_rows: bytes = field(repr=False)  # the table, in a form that can be hashed
    primals: int  # 1 for the activation, 2 for the product
    moving: tuple[int, ...] = ()

    @classmethod
    def of(cls, table: Table, primals: int, moving: tuple[int, ...] = ()) -> "Call":
        return cls(table.layout, table.rows.tobytes(), primals, moving)

    @property
    def rows(self) -> np.ndarray:
        return np.frombuffer(self.packed_rows, self.layout.dtype).reshape(self.layout.rows, -1)


def why_no_kernel(*arrays: Array) -> Unavailable | None:
    """Why the kernels cannot take these arrays, or None."""
    for x in arrays:
        if not all(isinstance(size, int) for size in x.shape):
            return Unavailable("its shapes are symbolic")
        if not jax.typeof(x).sharding.mesh.empty:
            return Unavailable("none runs on a mesh of devices")
    placed = [x for x in arrays if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)]
    platforms = {device.platform for x in placed for device in x.devices()}
    others = (platforms or {jax.default_backend()}) - {"cpu"}
    return Unavailable(f"JAX has none on {others.pop()}") if others else None


@contextlib.contextmanager
def usual_broadcasting() -> Iterator[None]:
    """A user may forbid implicit promotion in their own code. The reference relies on it."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@usual_broadcasting()
def _plain_value(rows: Array, z: Array, *weight: Array, call: Call) -> Arrays:
    tiles = PLAIN.forward(z, Table(rows, call.layout), "reference")
    return [tiles @ weight[0] if weight else tiles]


def _of_moving(rows: Array, primals: Arrays, call: Call) -> tuple[Rule, list[Array]]:
    """The plain value as a function of the moving primals, and those."""

    def function(*moving: Array) -> Arrays:
        every = dict(enumerate(primals)) | dict(zip(call.moving, moving, strict=True))
        return _plain_value(rows, *every.values(), call=call)

    return function, [primals[n] for n in call.moving]


def _plain_tangent(rows: Array, *arrays: Array, call: Call) -> Arrays:
    function, moving = _of_moving(rows, arrays[: call.primals], call)
    return jax.jvp(function, moving, list(arrays[call.primals :]))[1]


def _plain_pullback(rows: Array, *arrays: Array, call: Call) -> Arrays:
    function, moving = _of_moving(rows, arrays[:-1], call)
    return list(jax.vjp(function, *moving)[1]([arrays[-1]]))


def _kernels(call: Call, z: Array, *weight: Array) -> Any:
    if not weight:
        return loader.activation(XLA_HOST)
    layout = call.layout
    return loader.linear(XLA_HOST, layout, weight[0].shape, layout.dtype)


def _kernel_value(rows: Array, *primals: Array, call: Call) -> Arrays:
    no_bias = [None] * (call.primals - 1)
    return [_kernels(call, *primals).forward(*primals, *no_bias, Table(rows, call.layout))]


def _kernel_pullback(rows: Array, *arrays: Array, call: Call) -> Arrays:
    kernels, table = _kernels(call, *arrays[:-1]), Table(rows, call.layout)
    if call.primals == 1:
        return [kernels.backward(*arrays, table)]
    gradients = kernels.backward(*arrays, table, Wanted(weight=1 in call.moving))
    return [gradients[n] for n in call.moving]


def _output(z: Array, *others: Array, call: Call) -> Arrays:
    is_product = call.primals == 2
    shape = (
        (*z.shape[:-1], others[0].shape[-1]) if is_product else tiled_shape(z.shape, call.layout)
    )
    return [z.update(shape=shape, weak_type=False)]


def _gradients(*arrays: Array, call: Call) -> Arrays:
    return [arrays[n].update(weak_type=False) for n in call.moving]


def _batch(
    primitive: Primitive, arrays: Arrays, dims: Sequence[int | None], *, call: Call
) -> tuple[Arrays, Sequence[int | None]]:
    """One call for the whole batch: of more examples if the weight is shared, else an ensemble."""
    if primitive is pullback and call.moving == (0, 1) and dims[1] is None:
        # The weight's gradient is one per example. On its own, XLA drops it if nothing uses it.
        parts = [_batch(pullback, arrays, dims, call=replace(call, moving=(n,))) for n in (0, 1)]
        return [found[0] for found, _ in parts], [axes[0] for _, axes in parts]

    size = next(x.shape[dim] for x, dim in zip(arrays, dims, strict=True) if dim is not None)
    weights = {1} if call.primals == 2 else set()
    if 1 in call.moving and primitive is tangent:
        weights.add(len(arrays) - 1)

    def stacked(n: int) -> Array:
        return batching.bdim_at_front(arrays[n], dims[n], size)

    if any(dims[n] is not None for n in weights) or (1 in call.moving and primitive is pullback):
        found = primitive.bind(*map(stacked, range(len(arrays))), call=call)
        return found, [0] * len(found)

    *leading, examples, _ = stacked(0).shape[1:]

    def merged(n: int) -> Array:
        x = jnp.moveaxis(stacked(n), 0, -3)
        return x.reshape(*leading, size * examples, x.shape[-1])

    operands = [x if n in weights else merged(n) for n, x in enumerate(arrays)]
    (out,) = primitive.bind(*operands, call=call)
    return [out.reshape(*leading, size, examples, out.shape[-1])], [len(leading)]


def _define(name: str, shapes: Rule, plain: Rule, kernel: Rule) -> Primitive:
    primitive = Primitive(f"fta_{name}")
    primitive.multiple_results = True
    primitive.def_abstract_eval(shapes)
    batching.primitive_batchers[primitive] = functools.partial(_batch, primitive)
    compiled = {rule: jax.jit(rule, static_argnames="call") for rule in (plain, kernel)}

    def run_eagerly(*operands: Array, call: Call) -> Arrays:
        """Here the rows are an argument, so that new bounds compile nothing."""
        rule = plain if why_no_kernel(*operands) else kernel
        with jax.disable_jit(False), jax.transfer_guard_host_to_device("allow"):
            return compiled[rule](call.rows, *operands, call=replace(call, packed_rows=b""))

    def differentiate(operands: Arrays, tangents: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
        function = functools.partial(plain, call.rows, call=call)
        return jax.jvp(function, list(operands), list(map(ad.instantiate_zeros, tangents)))

    def lower(rule: Rule, ctx: mlir.LoweringRuleContext, *operands: Array, call: Call) -> Arrays:
        rule = rule if private.may_hold_custom_call(ctx) else plain
        return mlir.lower_fun(functools.partial(rule, call.rows, call=call))(ctx, *operands)

    primitive.def_impl(run_eagerly)
    ad.primitive_jvps[primitive] = differentiate
    mlir.register_lowering(primitive, functools.partial(lower, plain))
    mlir.register_lowering(primitive, functools.partial(lower, kernel), platform="cpu")
    return primitive


value = _define("value", _output, _plain_value, _kernel_value)
tangent = _define("tangent", _output, _plain_tangent, _plain_tangent)
pullback = _define("pullback", _gradients, _plain_pullback, _kernel_pullback)


def _linearise(primals: Arrays, tangents: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
    moving = {n: x for n, x in enumerate(tangents) if not isinstance(x, ad.Zero)}
    outputs, call = value.bind(*primals, call=call), replace(call, moving=tuple(moving))
    if not moving:
        return outputs, [jnp.zeros_like(outputs[0])]
    return outputs, tangent.bind(*primals, *moving.values(), call=call)


def _transpose_tangent(grads: Arrays, *operands: Array, call: Call) -> Arrays:
    primals = operands[: call.primals]
    found = pullback.bind(*primals, *map(ad.instantiate_zeros, grads), call=call)
    is_linear = map(ad.is_undefined_primal, operands[call.primals :])
    return [None] * call.primals + [
        x if keep else None for x, keep in zip(found, is_linear, strict=True)
    ]


def _transpose_pullback(changes: Arrays, *operands: Array, call: Call) -> Arrays:
    found = tangent.bind(*operands[:-1], *map(ad.instantiate_zeros, changes), call=call)
    return [None] * call.primals + list(found)


def _transpose_value(grads: Arrays, z: Array, weight: Array, *, call: Call) -> Arrays:
    """The product is linear in its weight."""
    zeros, grad = jnp.zeros(weight.aval.shape, z.dtype), ad.instantiate_zeros(grads[0])
    return [None, *pullback.bind(z, zeros, grad, call=replace(call, moving=(1,)))]


ad.primitive_jvps[value] = _linearise
ad.primitive_transposes[value] = _transpose_value
ad.primitive_transposes[tangent] = _transpose_tangent
ad.primitive_transposes[pullback] = _transpose_pullback
