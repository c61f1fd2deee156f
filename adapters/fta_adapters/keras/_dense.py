"""FTA fused with a dense layer."""

from typing import Any

import keras
from numpy.typing import ArrayLike

from fta_core import Tiling, fta_matmul
from fta_core._table import specify
from fta_core._tiling import Ramp

from ._base import Shape, Tiled

_DENSE_OPTIONS = ["activation", "use_bias"] + [
    f"{weight}_{role}"
    for weight in ("kernel", "bias")
    for role in ("initializer", "regularizer", "constraint")
]


@keras.saving.register_keras_serializable(package="fta_core")
class FTADense(Tiled):
    """`FTALayer` and then `Dense`, with Dense's weights, and without keeping the activation.

    ``activation``, ``use_bias``, and the initializers, regularizers and constraints of the kernel
    and the bias are Dense's arguments.
    """

    def __init__(
        self,
        units: int,
        low: ArrayLike,
        high: ArrayLike,
        tiles: int = 20,
        eta: ArrayLike | None = None,
        ramp: Ramp = "paper",
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in _DENSE_OPTIONS if name in kwargs}
        dense = keras.layers.Dense(units, **options)  # it checks the options and has the defaults
        super().__init__(Tiling(low, high, tiles, eta, ramp), **kwargs)
        self.units = units
        for name in _DENSE_OPTIONS:
            setattr(self, name, getattr(dense, name))

    def build(self, input_shape: Shape) -> None:
        if not input_shape or input_shape[-1] is None:
            raise ValueError(f"FTADense needs a known last dimension, got shape {input_shape}")
        rows = specify(self.tiling).outputs(input_shape[-1])
        self.kernel = self._weight("kernel", (rows, self.units))
        self.bias = self._weight("bias", (self.units,)) if self.use_bias else None

    def _weight(self, name: str, shape: Shape) -> keras.Variable:
        roles = "initializer", "regularizer", "constraint"
        return self.add_weight(shape, name=name, **{r: getattr(self, f"{name}_{r}") for r in roles})

    def call(self, inputs: Any, mask: Any = None) -> Any:  # `diagnose` reads the mask
        kernel = keras.ops.cast(self.kernel, self.compute_dtype)
        out = fta_matmul(inputs, kernel, self.tiling)
        if self.use_bias:
            out = out + keras.ops.cast(self.bias, out.dtype)
        return self.activation(keras.ops.cast(out, self.compute_dtype))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in _DENSE_OPTIONS}
        dense = keras.layers.Dense(self.units, **options).get_config()
        return {**super().get_config(), **{name: dense[name] for name in ("units", *options)}}
