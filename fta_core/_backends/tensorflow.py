"""TensorFlow tensors: a small Array API namespace, and the reference compiled by XLA."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from .._kernels.interface import Wanted
from .._table import Table
from .._types import Array, DType, Impl
from .generic import Backend
from .operations import Operations


def _where(condition: Array, a: Array, b: Array) -> Array:
    dtype = (a if tf.is_tensor(a) else b).dtype
    return tf.where(condition, tf.convert_to_tensor(a, dtype), tf.convert_to_tensor(b, dtype))


def _moveaxis(x: Array, source: int | Sequence[int], target: int | Sequence[int]) -> Array:
    order = np.moveaxis(np.empty(range(x.ndim)), source, target).shape
    return tf.transpose(x, order)


def _runtime_shape(x: Array) -> list[Array]:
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


PLAIN = Operations(xp)


def _fused(function: Callable[..., Array], *inputs: Array) -> Array:
    """Call the reference through XLA, even inside a graph that XLA does not compile."""
    inputs = tuple(map(tf.convert_to_tensor, inputs))
    if tf.executing_eagerly():  # XLA compiles once per shape, which only a graph is likely to repay
        return function(*inputs)
    compiled = tf.function(function, jit_compile=True, autograph=False)
    return compiled.get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in inputs))(
        *inputs
    )


def _paired(forward: Callable[..., Array], backward: Callable[..., Array], *inputs: Array) -> Array:
    """``forward`` with ``backward`` for its gradient, so that only the inputs are kept."""

    @tf.custom_gradient
    def call(*inputs: Array) -> tuple[Array, Callable[[Array], Array]]:
        return _fused(forward, *inputs), lambda grad: _fused(backward, *inputs, grad)

    return call(*inputs)


class TensorFlowBackend(Backend):
    def asarray(self, z: Array) -> Array:
        z = tf.convert_to_tensor(z)
        if z.shape.rank is None:
            raise ValueError("the number of dimensions must be known: use tf.ensure_shape")
        return z

    def default_float(self) -> DType:
        return tf.float32

    def device(self, z: Array) -> None:
        """TensorFlow moves tensors to where they are needed."""

    def arange(self, count: int, like: Array) -> Array:
        return tf.range(count, dtype=tf.int64)

    def product_type(self, z: Array, weight: Array) -> DType:
        return max(z.dtype, weight.dtype, key=lambda dtype: dtype.size)

    def upload(self, table: Table, z: Array) -> Table:
        return table  # NumPy's rows become constants of whichever graph uses them

    def forward(self, z: Array, table: Table, impl: Impl) -> Array:
        if impl == "reference":
            return PLAIN.forward(z, table, impl)
        return _paired(
            lambda z: PLAIN.forward(z, table, impl),
            lambda z, grad: PLAIN.backward(z, grad, table, impl),
            z,
        )

    def dense_linear(
        self, z: Array, weight: Array, bias: Array | None, table: Table, impl: Impl
    ) -> Array:
        if impl == "reference":
            return PLAIN.linear(z, weight, bias, table, impl)
        out = _paired(
            lambda z, weight: PLAIN.linear(z, weight, None, table, impl),
            lambda z, w, grad: PLAIN.linear_backward(z, w, grad, table, impl, Wanted())[:2],
            z,
            weight,
        )
        return out if bias is None else out + tf.cast(bias, out.dtype)


TENSORFLOW = TensorFlowBackend(xp)
