"""Adam for large kernels on TensorFlow."""

import functools
import sys

import keras

from .._tiled import Tensor
from . import _private


@keras.saving.register_keras_serializable(package="fta_core")
class FusedAdam(keras.optimizers.Adam):
    """Keras' Adam, with the same arguments and steps, in one operation per weight on TensorFlow.

    There Keras' own takes twelve passes over each weight, and `FTADense` has k times the weights of
    a Dense. On other backends, with ``amsgrad`` and for sparse gradients, it is Keras' own.

    Example:
        >>> import keras
        >>> from fta_adapters.keras import FTADense, FusedAdam
        >>> model = keras.Sequential([keras.Input((8,)), FTADense(256, low=-3, high=3)])
        >>> model.compile(FusedAdam(1e-3), "mse")
    """

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        tf = sys.modules["tensorflow"] if keras.backend.backend() == "tensorflow" else None
        if tf is None or self.amsgrad or not isinstance(gradient, tf.Tensor):
            return super().update_step(gradient, variable, learning_rate)
        cast = functools.partial(keras.ops.cast, dtype=variable.dtype)
        step, beta_1, beta_2 = cast(self.iterations + 1), cast(self.beta_1), cast(self.beta_2)
        momentum, velocity = _private.moments_of(self, variable)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle, m=momentum.handle, v=velocity.handle, grad=cast(gradient),
            lr=cast(learning_rate), epsilon=cast(self.epsilon),
            beta1=beta_1, beta2=beta_2, beta1_power=beta_1**step, beta2_power=beta_2**step,
        )  # fmt: skip
