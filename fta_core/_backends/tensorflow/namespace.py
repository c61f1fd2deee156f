"""The part of the Array API that this library uses, for TensorFlow, which has none."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from ..._types import Array


def _where(condition: Array, a: Array, b: Array) -> Array:
    dtype = (b if isinstance(a, float) else a).dtype
    return tf.where(condition, tf.convert_to_tensor(a, dtype), tf.convert_to_tensor(b, dtype))


def _moveaxis(x: Array, source: int | Sequence[int], target: int | Sequence[int]) -> Array:
    order = np.moveaxis(np.empty(range(x.ndim)), source, target).shape
    return tf.transpose(x, order)


def _reshape(x: Array, shape: Sequence[Array]) -> Array:
    """A lone size that is not known yet is left to be inferred, which takes no operations."""
    known = [size for size in shape if not tf.is_tensor(size)]
    if len(known) == len(shape) - 1 and all(size > 0 for size in known):
        shape = [-1 if tf.is_tensor(size) else size for size in shape]
    return tf.reshape(x, shape)


def _runtime_shape(x: Array) -> list[Array]:
    return [tf.shape(x)[i] if size is None else size for i, size in enumerate(x.shape)]


xp = SimpleNamespace(
    all=tf.reduce_all,
    any=tf.reduce_any,
    astype=tf.cast,
    broadcast_to=tf.broadcast_to,
    clamp_max=tf.minimum,  # at a tie, both pass the gradient to their first argument
    clamp_min=tf.maximum,
    concat=tf.concat,
    float32=tf.float32,
    float64=tf.float64,
    gather=lambda vector, axis, places: tf.gather_nd(vector, tf.expand_dims(places, 1)),
    is_exported=True,  # as any graph may be, later
    isnan=lambda x: x != x,  # TFLite has no IsNan
    matrix_transpose=tf.linalg.matrix_transpose,
    moveaxis=_moveaxis,
    nonzero=lambda x: tf.unstack(tf.where(x), axis=1),
    ones_like=tf.ones_like,
    permute_dims=tf.transpose,
    relu=lambda x: tf.maximum(tf.zeros((), x.dtype), x),
    reshape=_reshape,
    runtime_shape=_runtime_shape,
    stack=tf.stack,
    sum=tf.reduce_sum,
    take=tf.gather,
    where=_where,
    zeros_like=tf.zeros_like,
)

# For what autodiff never sees. Runtimes are faster at Relu, but its gradient would let NaN through.
undifferentiated = SimpleNamespace(**vars(xp) | {"relu": tf.nn.relu})
