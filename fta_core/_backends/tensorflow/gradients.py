"""The kernels' steps, each paired with its gradient so that a tape keeps only the inputs."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..._arrays import cast
from ..._kernels.interface import Wanted
from ..._table import Table
from ..._types import Array, Impl
from ..operations import Operations
from . import private, twins
from .namespace import xp


def forward(run: Operations, table: Table, impl: Impl, z: Array) -> list[Array]:
    return [run.forward(z, table, impl)]


def backward(run: Operations, table: Table, impl: Impl, z: Array, grad: Array) -> list[Array]:
    return [run.backward(z, grad, table, impl)]


def product(run: Operations, table: Table, impl: Impl, z: Array, weight: Array) -> list[Array]:
    return [run.linear(z, weight, None, table, impl)]


def product_backward(
    run: Operations, table: Table, impl: Impl, z: Array, weight: Array, grad: Array
) -> list[Array]:
    return list(run.linear_backward(z, weight, grad, table, impl, Wanted())[:2])


_GRADIENTS: dict[twins.Step, twins.Step] = {forward: backward, product: product_backward}


def paired(
    compute: Callable[..., Sequence[Array]],
    gradient: Callable[..., Sequence[Array]],
    *inputs: Array,
) -> Sequence[Array]:
    """``compute(*inputs)``, whose gradients are ``gradient(*inputs, *incoming)``."""

    @tf.custom_gradient
    def call(*inputs: Array) -> tuple[Sequence[Array], Callable[..., Sequence[Array]]]:
        outputs = compute(*inputs)
        return outputs, lambda *incoming: gradient(*inputs, *map(tf.convert_to_tensor, incoming))

    if tf.executing_eagerly():
        return call(*inputs)
    # The gradient of a branch can use only that branch's own tensors, and not those around it.
    outputs = call(*map(tf.identity, inputs))
    private.free_gradient_with_its_graph(outputs[0].op)
    return outputs


def through_kernels(step: twins.Step, table: Table, *arrays: Array) -> Sequence[Array]:
    """So is the first derivative of `forward` and `product`. Any other is plain operations."""
    arrays = tuple(cast(xp, x, table.layout.dtype) for x in arrays)
    gradient = _GRADIENTS.get(step)
    if private.have_tangents(arrays) or (gradient is None and private.are_on_a_tape(arrays)):
        return twins.plain(step, table, *arrays)
    if gradient is None:
        return twins.fast(step, 2 if step is product_backward else 1, table, *arrays)

    def compute(*inputs: Array) -> Sequence[Array]:
        with private.unseen_by_tapes():  # which would swap the call for one that has no twin
            return twins.fast(step, 1, table, *inputs)

    return paired(compute, functools.partial(through_kernels, gradient, table), *arrays)
