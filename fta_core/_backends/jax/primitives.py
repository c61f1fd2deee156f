"""The kernels as JAX primitives, which keep every transformation that plain operations have.

Three primitives serve both the activation and the fused product. Their operands are the table's
rows and the *primals*, which are z and perhaps a weight of the same rank, and then:

- `value` takes no more, and gives the output;
- `tangent` takes the tangents of the ``moving`` primals, and gives the output's;
- `pullback` takes the output's gradient, and gives those of the ``moving`` primals.

Reverse mode linearises `value` to `tangent` and transposes that to `pullback`, so it runs two
kernels. Each primitive has a twin in plain operations, for higher derivatives, other devices,
sharded arrays and export.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..._kernels.cpu import loader
from ..._kernels.interface import Wanted, tiled_shape
from ..._table import Layout, Table
from ..._types import Array
from ..operations import Operations
from . import private
from .ffi import XLA_HOST

PLAIN = Operations(jnp)

Arrays = Sequence[Array]
Rule = Callable[..., Arrays]


class Call(NamedTuple):
    layout: Layout
    primals: int  # 1 for the activation, 2 for the product
    moving: tuple[int, ...] = ()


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
    return loader.linear(XLA_HOST, layout, z.shape, weight[0].shape[-1], layout.dtype, "kernel")


def _kernel_value(rows: Array, *primals: Array, call: Call) -> Arrays:
    no_bias = [None] * (call.primals - 1)
    return [_kernels(call, *primals).forward(*primals, *no_bias, Table(rows, call.layout))]


def _kernel_pullback(rows: Array, *arrays: Array, call: Call) -> Arrays:
    kernels, table = _kernels(call, *arrays[:-1]), Table(rows, call.layout)
    if call.primals == 1:
        return [kernels.backward(*arrays, table)]
    gradients = kernels.backward(*arrays, table, Wanted(weight=1 in call.moving))
    return [gradients[n] for n in call.moving]


def _output(rows: Array, z: Array, *others: Array, call: Call) -> Arrays:
    is_product = call.primals == 2
    shape = (
        (*z.shape[:-1], others[0].shape[-1]) if is_product else tiled_shape(z.shape, call.layout)
    )
    return [z.update(shape=shape, weak_type=False)]


def _gradients(rows: Array, *arrays: Array, call: Call) -> Arrays:
    return [arrays[n].update(weak_type=False) for n in call.moving]


def _batch(
    primitive: Primitive, operands: Arrays, dims: Sequence[int | None], *, call: Call
) -> tuple[Arrays, Sequence[int | None]]:
    """One call for the whole batch: of more examples if the weight is shared, else an ensemble."""
    (rows, *arrays), (rows_dim, *dims) = operands, dims
    if rows_dim is not None:  # a batched `cond` gives each example a copy of every constant
        rows = jnp.moveaxis(rows, rows_dim, 0)[:1].sum(0)
    if all(dim is None for dim in dims):
        found = primitive.bind(rows, *arrays, call=call)
        return found, [None] * len(found)
    size = next(x.shape[dim] for x, dim in zip(arrays, dims, strict=True) if dim is not None)
    weights = {1} if call.primals == 2 else set()
    if 1 in call.moving and primitive is tangent:
        weights.add(len(arrays) - 1)
    stacked = [batching.bdim_at_front(x, dim, size) for x, dim in zip(arrays, dims, strict=True)]
    if any(dims[n] is not None for n in weights) or (1 in call.moving and primitive is pullback):
        found = primitive.bind(rows, *stacked, call=call)
        return found, [0] * len(found)

    *leading, examples, _ = stacked[0].shape[1:]
    merged = [
        arrays[n]
        if n in weights
        else jnp.moveaxis(x, 0, -3).reshape(*leading, size * examples, x.shape[-1])
        for n, x in enumerate(stacked)
    ]
    (out,) = primitive.bind(rows, *merged, call=call)
    return [out.reshape(*leading, size, examples, out.shape[-1])], [len(leading)]


def _define(name: str, shapes: Rule, plain: Rule, kernel: Rule | None) -> Primitive:
    primitive = Primitive(f"fta_{name}")
    primitive.multiple_results = True
    primitive.def_abstract_eval(shapes)
    eager = jax.jit(primitive.bind, static_argnames="call")
    primitive.def_impl(jax.disable_jit(False)(eager))
    batching.primitive_batchers[primitive] = functools.partial(_batch, primitive)

    def differentiate(operands: Arrays, tangents: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
        function = functools.partial(plain, operands[0], call=call)
        return jax.jvp(function, list(operands[1:]), list(map(ad.instantiate_zeros, tangents[1:])))

    def lower_for_cpu(ctx: mlir.LoweringRuleContext, *operands: Array, call: Call) -> Arrays:
        function = kernel if kernel and private.may_hold_custom_call(ctx) else plain
        return mlir.lower_fun(function)(ctx, *operands, call=call)

    ad.primitive_jvps[primitive] = differentiate
    mlir.register_lowering(primitive, mlir.lower_fun(plain))
    mlir.register_lowering(primitive, lower_for_cpu, platform="cpu")
    return primitive


value = _define("value", _output, _plain_value, _kernel_value)
tangent = _define("tangent", _output, _plain_tangent, None)
pullback = _define("pullback", _gradients, _plain_pullback, _kernel_pullback)


def _linearise(operands: Arrays, tangents: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
    moving = {n: x for n, x in enumerate(tangents[1:]) if not isinstance(x, ad.Zero)}
    outputs, call = value.bind(*operands, call=call), call._replace(moving=tuple(moving))
    if not moving:
        return outputs, [jnp.zeros_like(outputs[0])]
    return outputs, tangent.bind(*operands, *moving.values(), call=call)


def _transpose_tangent(grads: Arrays, *operands: Array, call: Call) -> Arrays:
    fixed = operands[: 1 + call.primals]
    found = pullback.bind(*fixed, *map(ad.instantiate_zeros, grads), call=call)
    is_linear = map(ad.is_undefined_primal, operands[len(fixed) :])
    return [None] * len(fixed) + [
        x if keep else None for x, keep in zip(found, is_linear, strict=True)
    ]


def _transpose_pullback(changes: Arrays, *operands: Array, call: Call) -> Arrays:
    fixed = operands[:-1]
    return [None] * len(fixed) + list(
        tangent.bind(*fixed, *map(ad.instantiate_zeros, changes), call=call)
    )


def _transpose_value(grads: Arrays, rows: Array, z: Array, weight: Array, *, call: Call) -> Arrays:
    """The product is linear in its weight."""
    zeros, grad = jnp.zeros(weight.aval.shape, z.dtype), ad.instantiate_zeros(grads[0])
    return [None, None, *pullback.bind(rows, z, zeros, grad, call=call._replace(moving=(1,)))]


ad.primitive_jvps[value] = _linearise
ad.primitive_transposes[value] = _transpose_value
ad.primitive_transposes[tangent] = _transpose_tangent
ad.primitive_transposes[pullback] = _transpose_pullback
