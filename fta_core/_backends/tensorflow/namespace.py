"""The part of the Array API that this library uses, for TensorFlow, which has none."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from ..._types import Array


def _where(condition: Array, a: Array, b: Array) -> Array:
    dtype = (a if tf.is_tensor(a) else b).dtype
    return tf.where(condition, tf.convert_to_tensor(a, dtype), tf.convert_to_tensor(b, dtype))


def _moveaxis(x: Array, source: int | Sequence[int], target: int | Sequence[int]) -> Array:
    order = np.moveaxis(np.empty(range(x.ndim)), source, target).shape
    return tf.transpose(x, order)


def _runtime_shape(x: Array) -> list[Array]:
    return [tf.shape(x)[i] if size is None else size for i, size in enumerate(x.shape)]


xp = SimpleNamespace(
    all=tf.reduce_all,
    any=tf.reduce_any,
    astype=tf.cast,
    broadcast_to=tf.broadcast_to,
    concat=tf.concat,
    float32=tf.float32,
    float64=tf.float64,
    int32=tf.int32,
    isnan=lambda x: x != x,  # TFLite has no IsNan
    matrix_transpose=tf.linalg.matrix_transpose,
    moveaxis=_moveaxis,
    nonzero=lambda x: tf.unstack(tf.where(x), axis=1),
    ones_like=tf.ones_like,
    reshape=tf.reshape,
    runtime_shape=_runtime_shape,
    stack=tf.stack,
    sum=lambda x, axis, dtype=None: tf.reduce_sum(x, axis),
    take=tf.gather,
    where=_where,
    zeros_like=tf.zeros_like,
)
