"""TensorFlow tensors: the CPU kernels or the reference, whose gradients keep only the inputs."""

import functools

import numpy as np
import tensorflow as tf

from ..._arrays import add_bias, working
from ..._kernels.cpu import loader
from ..._kernels.cpu.runtime.launch import NUMPY_HOST
from ..._kernels.interface import (
    ActivationKernels,
    Gradients,
    LinearKernels,
    PositionKernels,
    Unavailable,
    Wanted,
)
from ..._table import Table
from ..._types import Array, DType, Impl
from ..generic import Backend
from ..operations import Kernels
from . import private, twins
from .gradients import backward, forward, paired, product, product_backward, through_kernels
from .namespace import xp
from .position import Position

# A graph's call back into Python takes as long as plain operations on about this many outputs.
WORTH_A_CALLBACK = 16_000


class _Activation:
    def forward(self, z: Array, table: Table) -> Array:
        return through_kernels(forward, table, z)[0]

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        return through_kernels(backward, table, z, grad)[0]


class _Linear:
    def forward(self, z: Array, weight: Array, bias: Array | None, table: Table) -> Array:
        return add_bias(xp, through_kernels(product, table, z, weight)[0], bias)

    def backward(
        self, z: Array, weight: Array, grad: Array, table: Table, wanted: Wanted
    ) -> Gradients:
        if wanted.sparse:
            return twins.PLAIN.linear_backward(z, weight, grad, table, "reference", wanted)
        dz, dw = through_kernels(product_backward, table, z, weight, grad)
        return Gradients(dz, dw, None)


def _why_no_kernel(*arrays: Array) -> Unavailable | None:
    if not private.CAN_TELL_MODES:
        return Unavailable("this version of TensorFlow does not tell what is recording")
    if tf.executing_eagerly():
        elsewhere = [x.device for x in arrays if "CPU" not in x.device]
        return Unavailable(f"TensorFlow has none on {elsewhere[0]}") if elsewhere else None
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return Unavailable("a TensorFlow 1 graph would have to hold the callback")
    if private.is_under_xla():
        return Unavailable("XLA compiles the reference in its place")
    devices = tf.config.list_logical_devices()
    if any(not device.name.startswith(("/device", "/job:localhost")) for device in devices):
        return Unavailable("a cluster's workers could not call back into this process")
    # A new operation shows the device that the caller has asked for, if any.
    if any(device.device_type != "CPU" for device in devices) and "CPU" not in tf.no_op().device:
        return Unavailable("this graph will run on an accelerator, where TensorFlow has none")
    return None


def _unless_small(
    kernels: Kernels, z: Array, tiles: int, outputs: int | None = 0
) -> Kernels | Unavailable:
    """The kernels, unless a graph knows z to be small. ``outputs`` are those of a product."""
    inputs = z.shape.num_elements()
    if tf.executing_eagerly() or inputs is None or outputs is None:
        return kernels
    weights = z.shape[-1] * tiles * outputs
    if inputs * tiles * (1 + outputs / 64) + weights / 8 >= WORTH_A_CALLBACK:
        return kernels
    return Unavailable("plain operations are faster on so few inputs", slower=kernels)


class TensorFlowBackend(Backend):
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

    def activation_kernels(
        self, z: Array, grad: Array, table: Table
    ) -> ActivationKernels | Unavailable:
        found = _why_no_kernel(z, grad) or loader.activation(NUMPY_HOST)
        if isinstance(found, Unavailable):
            return found
        return _unless_small(_Activation(), z, table.layout.k)

    def linear_kernels(self, z: Array, weight: Array, table: Table) -> LinearKernels | Unavailable:
        found = _why_no_kernel(z, weight) or loader.linear(
            NUMPY_HOST, table.layout, tuple(weight.shape), working(weight)
        )
        if isinstance(found, Unavailable):
            return found
        return _unless_small(_Linear(), z, table.layout.k, weight.shape[-1])

    def position_kernels(
        self, z: Array, edges: Array, gaps: Array | None
    ) -> PositionKernels | Unavailable:
        if found := _why_no_kernel(z, edges) or loader.why_no_numba():
            return found
        if private.are_on_a_tape([z, edges]) or private.have_tangents([z, edges]):
            return Unavailable("the gradient of tile_position needs plain TensorFlow")
        return _unless_small(Position(), z, edges.shape[-1])

    def plain_forward(self, z: Array, table: Table, impl: Impl) -> Array:
        if impl == "reference":
            return super().plain_forward(z, table, impl)
        compute, gradient = (functools.partial(twins.plain, f, table) for f in (forward, backward))
        return paired(compute, gradient, z)[0]

    def dense_linear(
        self, z: Array, weight: Array, bias: Array | None, table: Table, impl: Impl
    ) -> Array:
        if impl == "reference":
            return super().dense_linear(z, weight, bias, table, impl)
        dense = super().dense_linear
        (out,) = paired(
            lambda z, weight: [dense(z, weight, None, table, impl)],
            lambda z, w, grad: self.dense_linear_backward(z, w, grad, table, impl, Wanted())[:2],
            z,
            weight,
        )
        return add_bias(xp, out, bias)


TENSORFLOW = TensorFlowBackend(xp)
