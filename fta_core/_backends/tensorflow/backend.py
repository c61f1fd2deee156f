"""TensorFlow tensors: the CPU kernels or the reference, whose gradients keep only the inputs."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..._arrays import cast, working
from ..._kernels.cpu import loader
from ..._kernels.cpu.launch import NUMPY_HOST
from ..._kernels.interface import ActivationKernels, Gradients, LinearKernels, Wanted
from ..._table import Table
from ..._types import Array, DType, Impl
from ..generic import Backend
from ..operations import Operations
from . import private, twins
from .namespace import xp

LARGE = 1024  # what to assume of a size that is not known yet


def _forward(run: Operations, table: Table, impl: Impl, z: Array) -> list[Array]:
    return [run.forward(z, table, impl)]


def _backward(run: Operations, table: Table, impl: Impl, z: Array, grad: Array) -> list[Array]:
    return [run.backward(z, grad, table, impl)]


def _product(run: Operations, table: Table, impl: Impl, z: Array, weight: Array) -> list[Array]:
    return [run.linear(z, weight, None, table, impl)]


def _gradients(
    run: Operations, table: Table, impl: Impl, z: Array, weight: Array, grad: Array
) -> list[Array]:
    return list(run.linear_backward(z, weight, grad, table, impl, Wanted())[:2])


def _paired(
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


def _kernel(step: twins.Step, table: Table, *arrays: Array) -> Sequence[Array]:
    """``step`` through the kernels. So is its gradient; any further derivative is plain."""
    arrays = tuple(cast(xp, x, table.layout.dtype) for x in arrays)
    if private.may_have_tangents(arrays):  # forward mode goes by the operations themselves
        return twins.plain(step, table, *arrays)

    def compute(*inputs: Array) -> Sequence[Array]:
        # A tape that saw this call would swap it for one that has no twin.
        return twins.fast(
            step, 2 if step is _gradients else 1, table, *map(tf.stop_gradient, inputs)
        )

    def plain_gradient(*inputs_and_incoming: Array) -> Sequence[Array]:
        inputs, incoming = inputs_and_incoming[: len(arrays)], inputs_and_incoming[len(arrays) :]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = twins.plain(step, table, *inputs)
        return tape.gradient(outputs, inputs, list(incoming), unconnected_gradients="zero")

    after = {_forward: _backward, _product: _gradients}.get(step)
    gradient = functools.partial(_kernel, after, table) if after else plain_gradient
    return _paired(compute, gradient, *arrays)


class _Activation:
    def forward(self, z: Array, table: Table) -> Array:
        return _kernel(_forward, table, z)[0]

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        return _kernel(_backward, table, z, grad)[0]


class _Linear:
    def forward(self, z: Array, weight: Array, bias: Array | None, table: Table) -> Array:
        return _plus(_kernel(_product, table, z, weight)[0], bias)

    def backward(
        self, z: Array, weight: Array, grad: Array, table: Table, wanted: Wanted
    ) -> Gradients:
        if wanted.sparse:
            return twins.PLAIN.linear_backward(z, weight, grad, table, "reference", wanted)
        dz, dw = _kernel(_gradients, table, z, weight, grad)
        return Gradients(dz, dw, None)


def _plus(out: Array, bias: Array | None) -> Array:
    return out if bias is None else out + cast(xp, bias, out.dtype)


def _obstacle(z: Array) -> str:
    if tf.executing_eagerly():
        return "" if "CPU" in z.device else f"TensorFlow has none on {z.device}"
    if private.is_under_xla():
        return "XLA compiles the reference in its place"
    if any(
        not d.name.startswith(("/device", "/job:localhost"))
        for d in tf.config.list_logical_devices()
    ):
        return "a cluster's workers could not call back into this process"
    return ""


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

    def activation_kernels(self, z: Array, grad: Array, table: Table) -> ActivationKernels | str:
        found = _obstacle(z) or loader.activation(NUMPY_HOST)
        return found if isinstance(found, str) else _Activation()

    def linear_kernels(
        self, z: Array, weight: Array, table: Table, impl: Impl
    ) -> LinearKernels | str:
        *sizes, n = (LARGE if size is None else size for size in (*z.shape, weight.shape[-1]))
        found = _obstacle(z) or loader.linear(
            NUMPY_HOST, table.layout, tuple(sizes), n, working(weight), impl
        )
        return found if isinstance(found, str) else _Linear()

    def plain_forward(self, z: Array, table: Table, impl: Impl) -> Array:
        if impl == "reference":
            return super().plain_forward(z, table, impl)
        compute, gradient = (
            functools.partial(twins.plain, f, table) for f in (_forward, _backward)
        )
        return _paired(compute, gradient, z)[0]

    def dense_linear(
        self, z: Array, weight: Array, bias: Array | None, table: Table, impl: Impl
    ) -> Array:
        if impl == "reference":
            return super().dense_linear(z, weight, bias, table, impl)
        dense = super().dense_linear
        (out,) = _paired(
            lambda z, weight: [dense(z, weight, None, table, impl)],
            lambda z, w, grad: self.dense_linear_backward(z, w, grad, table, impl, Wanted())[:2],
            z,
            weight,
        )
        return _plus(out, bias)


TENSORFLOW = TensorFlowBackend(xp)
