"""TensorFlow tensors: the CPU kernels or the reference, whose gradients keep only the inputs."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ..._arrays import add_bias
from ..._kernels.interface import PositionKernels, Unavailable
from ..._table import Table
from ..._types import Array, DType, Impl
from .. import rule
from ..generic import Backend
from . import gradients, private
from .direct import load, why_no_kernel
from .namespace import xp


class TensorFlowBackend(rule.Bound, Backend):
    def apply(
        self, terms: rule.Terms, opened: rule.Slots, table: Table, impl: Impl, bias: Array = None
    ) -> Sequence[Array]:
        first, *others = gradients.apply(terms, opened, table, impl)
        return add_bias(xp, first, bias), *others

    def asarray(self, z: Array) -> Array:
        z = tf.convert_to_tensor(z)
        if z.shape.rank is None:
            raise ValueError("the number of dimensions must be known: use tf.ensure_shape")
        return z

    def default_float(self) -> DType:
        return tf.float32

    def arange(self, count: int, like: Array) -> Array:
        return tf.range(count, dtype=tf.int64)

    def product_type(self, z: Array, weight: Array) -> DType:
        return max(z.dtype, weight.dtype, key=lambda dtype: dtype.size)

    def upload(self, table: Table, z: Array) -> Table:
        return table  # NumPy's rows become constants of whichever graph uses them

    def from_numpy(self, array: np.ndarray, like: Array) -> Array:
        return tf.constant(array)

    def can_read(self, x: Array) -> bool:
        return tf.executing_eagerly() and "CPU" in x.device

    def position_kernels(
        self, z: Array, edges: Array, gaps: Array | None
    ) -> PositionKernels | Unavailable:
        if found := why_no_kernel(z, edges):
            return found
        if private.are_on_a_tape([z, edges]) or private.have_tangents([z, edges]):
            return Unavailable("the gradient of tile_position needs plain TensorFlow")
        return load().Position()


TENSORFLOW = TensorFlowBackend(xp)
