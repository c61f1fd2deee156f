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
from . import generic
from .generic import Backend, Impl, refuse_kernel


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


def _spec(x: Array) -> tf.TensorSpec:
    return tf.TensorSpec(x.shape, x.dtype)


def fused(function: Callable[..., Any], *inputs: Array) -> Any:
    """Call ``function`` through XLA, even inside a graph that XLA does not compile."""
    inputs = tuple(map(tf.convert_to_tensor, inputs))
    compiled = tf.function(function, jit_compile=True, autograph=False)
    return compiled.get_concrete_function(*map(_spec, inputs))(*inputs)


class TensorFlowBackend(Backend):
    def asarray(self, z: Any) -> Array:
        return tf.convert_to_tensor(z)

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
        # XLA compiles once per shape, which only a graph is likely to repay.
        if impl == "reference" or tf.executing_eagerly():
            return super().forward(z, key, impl)

        @tf.custom_gradient
        def activation(z: Array) -> tuple[Array, Callable[[Array], Array]]:
            out = fused(lambda z: generic.forward(xp, z, self.table(key, z)), tf.stop_gradient(z))
            return out, lambda grad: self.backward(z, grad, key, impl)

        return activation(z)

    def backward(self, z: Array, grad: Array, key: str, impl: Impl) -> Array:
        backward = functools.partial(super().backward, key=key, impl=impl)
        if impl != "auto" or tf.executing_eagerly():
            return backward(z, tf.convert_to_tensor(grad))
        return fused(backward, z, grad)

    def matmul(self, z: Array, weight: Array, key: str, impl: Impl) -> Array:
        dense, dense_backward = super().matmul, super().matmul_backward
        if impl != "auto":
            return dense(z, weight, key, impl)

        @tf.custom_gradient
        def product(z: Array, weight: Array) -> tuple[Array, Callable[[Array], Any]]:
            def gradients(grad: Array) -> Any:
                with tf.control_dependencies([grad]):  # or the graph would keep the activation
                    again = tf.identity(z)
                return dense_backward(again, weight, tf.convert_to_tensor(grad), key, impl)

            return dense(z, weight, key, impl), gradients

        return product(z, weight)


TENSORFLOW = TensorFlowBackend(xp)
