"""The operations through the CPU kernels where they can run, with no gradients."""

from types import ModuleType

import tensorflow as tf

from ..._arrays import working
from ..._kernels.cpu import loader
from ..._kernels.cpu.runtime.launch import NUMPY_HOST
from ..._kernels.interface import ActivationKernels, LinearKernels, Unavailable
from ..._table import Table
from ..._types import Array
from ..operations import Operations
from . import private
from .namespace import undifferentiated as xp


def why_no_kernel(*arrays: Array) -> Unavailable | None:
    if found := loader.why_no_numba():
        return found
    if not private.CAN_TELL_MODES:
        return Unavailable("this version of TensorFlow does not tell what is recording")
    if tf.executing_eagerly():
        elsewhere = [x.device for x in arrays if "CPU" not in x.device]
        return Unavailable(f"TensorFlow has none on {elsewhere[0]}") if elsewhere else None
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return Unavailable("a TensorFlow 1 graph would have to hold our operation")
    if private.is_under_xla():
        return Unavailable("XLA compiles the reference in its place")
    devices = tf.config.list_logical_devices()
    if any(not device.name.startswith(("/device", "/job:localhost")) for device in devices):
        return Unavailable("a cluster's workers lack our operation")
    # A new operation shows the device that the caller has asked for, if any.
    if any(device.device_type != "CPU" for device in devices) and "CPU" not in tf.no_op().device:
        return Unavailable("this graph will run on an accelerator, where TensorFlow has none")
    return load().why_no_operation(arrays)


def load() -> ModuleType:
    """Only once Numba is known to be there."""
    from . import kernels

    return kernels


class _Direct(Operations):
    def activation_kernels(
        self, z: Array, grad: Array, table: Table
    ) -> ActivationKernels | Unavailable:
        return why_no_kernel(z, grad) or load().Activation()

    def linear_kernels(self, z: Array, weight: Array, table: Table) -> LinearKernels | Unavailable:
        if None in (sizes := tuple(weight.shape))[-2:]:
            return Unavailable("the sparse product needs a weight of a known shape")
        found = why_no_kernel(z, weight) or loader.linear(
            NUMPY_HOST, table.layout, sizes, working(weight)
        )
        return found if isinstance(found, Unavailable) else load().Linear()


KERNELS = _Direct(xp)
