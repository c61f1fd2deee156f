"""The operations through the CPU kernels where they can run and win, with no gradients."""

import tensorflow as tf

from ..._arrays import working
from ..._kernels.cpu import loader
from ..._kernels.cpu.runtime.launch import NUMPY_HOST
from ..._kernels.interface import ActivationKernels, Gradients, LinearKernels, Unavailable, Wanted
from ..._table import Table
from ..._types import Array
from ..operations import Kernels, Operations
from ..rule import DIRECTION, GRAD, WEIGHT
from . import private
from .namespace import undifferentiated as xp
from .twins import through_kernels

# A graph's call back into Python takes as long as plain operations on about this many outputs.
WORTH_A_CALLBACK = 16_000


class _Activation:
    def forward(self, z: Array, table: Table) -> Array:
        return self.tangent(z, None, table)

    def tangent(self, z: Array, direction: Array, table: Table) -> Array:
        return through_kernels((z, direction, None, None), (GRAD,), table)[0]

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        return through_kernels((z, None, None, grad), (DIRECTION,), table)[0]


class _Linear:
    def forward(
        self, z: Array, weight: Array, bias: None, table: Table, direction: Array = None
    ) -> Array:
        return through_kernels((z, direction, weight, None), (GRAD,), table)[0]

    def backward(
        self, z: Array, weight: Array, grad: Array, table: Table, wanted: Wanted,
        direction: Array = None,
    ) -> Gradients:  # fmt: skip
        opened = (DIRECTION,) * wanted.z + (WEIGHT,) * wanted.weight
        found = through_kernels((z, direction, weight, grad), opened, table)
        return Gradients(found[0] if wanted.z else None, found[-1] if wanted.weight else None)


def why_no_kernel(*arrays: Array) -> Unavailable | None:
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


def unless_small(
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


class _Direct(Operations):
    def activation_kernels(
        self, z: Array, grad: Array, table: Table
    ) -> ActivationKernels | Unavailable:
        found = why_no_kernel(z, grad) or loader.activation(NUMPY_HOST)
        if isinstance(found, Unavailable):
            return found
        return unless_small(_Activation(), z, table.layout.k)

    def linear_kernels(self, z: Array, weight: Array, table: Table) -> LinearKernels | Unavailable:
        found = why_no_kernel(z, weight) or loader.linear(
            NUMPY_HOST, table.layout, tuple(weight.shape), working(weight)
        )
        if isinstance(found, Unavailable):
            return found
        return unless_small(_Linear(), z, table.layout.k, weight.shape[-1])


KERNELS = _Direct(xp)
