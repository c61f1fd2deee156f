"""The kernels' steps, each paired with its gradient so that a tape keeps only the inputs."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ... import _plain
from ..._arrays import as_matrix, cast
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

    return call(*inputs)


def through_kernels(step: twins.Step, table: Table, *arrays: Array) -> Sequence[Array]:
    """So is the step's first derivative. Any further one is in plain operations."""
    # Through an identity, as a gradient may be given the tensors of another graph.
    arrays = tuple(tf.identity(cast(xp, x, table.layout.dtype)) for x in arrays)
    if private.may_have_tangents(arrays):  # forward mode goes by the operations themselves
        return twins.plain(step, table, *arrays)

    def compute(*inputs: Array) -> Sequence[Array]:
        # A tape that saw this call would swap it for one that has no twin.
        results = 2 if step is product_backward else 1
        return twins.fast(step, results, table, *map(tf.stop_gradient, inputs))

    return paired(compute, functools.partial(_GRADIENTS[step], table), *arrays)


def _after_backward(table: Table, z: Array, grad: Array, of_dz: Array) -> list[Array]:
    """The slopes are constant in z."""
    return [tf.zeros_like(z), _plain.tangent(xp, z, of_dz, table)]


def _after_product_backward(
    table: Table, z: Array, weight: Array, grad: Array, of_dz: Array, of_dw: Array
) -> list[Array]:
    """dz is the slopes times ``grad @ weight.T``, and dw is ``tiles.T @ grad``."""
    tiles, change = _plain.forward(xp, z, table), _plain.tangent(xp, z, of_dz, table)
    to_z = _plain.backward(xp, z, tf.matmul(grad, of_dw, transpose_b=True), table)
    factors = [as_matrix(xp, x) if weight.ndim == 2 else x for x in (change, grad)]
    return [to_z, tf.matmul(*factors, transpose_a=True), change @ weight + tiles @ of_dw]


_GRADIENTS: dict[twins.Step, Callable[..., Sequence[Array]]] = {
    forward: functools.partial(through_kernels, backward),
    product: functools.partial(through_kernels, product_backward),
    backward: _after_backward,
    product_backward: _after_product_backward,
}
