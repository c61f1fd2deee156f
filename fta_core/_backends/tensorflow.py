"""TensorFlow tensors: a small Array API namespace, and the reference compiled by XLA."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from .._arrays import working
from .._reference import Array
from .._table import Table, build
from .generic import NO_SPARSE_KERNEL, Backend, Impl, refuse_kernel


def _where(condition: Array, a: Any, b: Any) -> Array:
    dtype = (a if tf.is_tensor(a) else b).dtype
    return tf.where(condition, tf.convert_to_tensor(a, dtype), tf.convert_to_tensor(b, dtype))


def _moveaxis(x: Array, source: int | Sequence[int], target: int | Sequence[int]) -> Array:
    order = np.moveaxis(np.empty(range(x.ndim)), source, target).shape
    return tf.transpose(x, order)


def _runtime_shape(x: Array) -> list[Any]:
    return [tf.shape(x)[i] if size is None else size for i, size in enumerate(x.shape)]


xp = SimpleNamespace(
    astype=tf.cast,
    broadcast_to=tf.broadcast_to,
    float32=tf.float32,
    float64=tf.float64,
    isnan=lambda x: x != x,  # TFLite has no IsNan
    matrix_transpose=tf.linalg.matrix_transpose,
    moveaxis=_moveaxis,
    ones_like=tf.ones_like,
    reshape=tf.reshape,
    runtime_shape=_runtime_shape,
    stack=tf.stack,
    sum=tf.reduce_sum,
    take=tf.gather,
    where=_where,
    zeros_like=tf.zeros_like,
)


def _fused(function: Callable[..., Any], key: str, *inputs: Array) -> Any:
    """Call the reference through XLA, even inside a graph that XLA does not compile."""
    inputs = tuple(map(tf.convert_to_tensor, inputs))
    reference = functools.partial(function, key=key, impl="reference")
    if tf.executing_eagerly():  # XLA compiles once per shape, which only a graph is likely to repay
        return reference(*inputs)
    compiled = tf.function(lambda *xs: reference(*xs), jit_compile=True, autograph=False)
    return compiled.get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in inputs))(
        *inputs
    )


def _paired(forward: Any, backward: Any, key: str, *inputs: Array) -> Array:
    """``forward`` with ``backward`` for its gradient, so that only the inputs are kept."""

    @tf.custom_gradient
    def call(*inputs: Array) -> tuple[Array, Callable[[Array], Any]]:
        out = _fused(forward, key, *inputs)
        return out, lambda grad: _fused(backward, key, *inputs, grad)

    return call(*inputs)


class TensorFlowBackend(Backend):
    def asarray(self, z: Any) -> Array:
        z = tf.convert_to_tensor(z)
        if z.shape.rank is None:
            raise ValueError("the number of dimensions must be known: use tf.ensure_shape")
        return z

    def default_float(self, z: Array) -> Any:
        return tf.float32

    def arange(self, count: int, like: Array) -> Array:
        return tf.range(count, dtype=tf.int64)

    def product_type(self, z: Array, weight: Array) -> Any:
        return max(z.dtype, weight.dtype, key=lambda dtype: dtype.size)

    def table(self, key: str, z: Array) -> Table:
        table = build(key, working(z))
        return table.on(tf.constant(table.rows))

    def forward(self, z: Array, key: str, impl: Impl) -> Array:
        refuse_kernel(impl, "there is none for TensorFlow")
        if impl == "reference":
            return super().forward(z, key, impl)
        return _paired(super().forward, super().backward, key, z)

    def matmul(self, z: Array, weight: Array, key: str, impl: Impl) -> Array:
        refuse_kernel(impl, NO_SPARSE_KERNEL)
        if impl == "reference":
            return super().matmul(z, weight, key, impl)
        return _paired(super().matmul, super().matmul_backward, key, z, weight)


TENSORFLOW = TensorFlowBackend(xp)
