"""FTA and TA as layers."""

from typing import Any

import keras
from keras.src.backend.common import global_state
from numpy.typing import ArrayLike

from fta_core import Tiling, fta, ta
from fta_core._api import Closed, check_axis, check_closed
from fta_core._table import specify
from fta_core._tiling import Ramp

from ._base import Shape, Tiled


class _Activation(Tiled):
    def __init__(self, tiling: Tiling, axis: int, **kwargs: Any) -> None:
        super().__init__(tiling, **kwargs)
        self.axis = axis

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.axis}

    def _activate(self, z: Any) -> Any:
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def call(self, inputs: Any, mask: Any = None) -> Any:  # `diagnose` reads the mask
        self._refuse_to_be_an_activation()
        out = self._activate(inputs)
        return keras.ops.cast(out, self.compute_dtype) if self._mixed else out

    @property
    def _mixed(self) -> bool:
        return bool(self.compute_dtype != self.variable_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = list(input_shape) or [1]
        axis = check_axis(self.axis, len(shape))
        size = shape[axis]
        shape[axis] = None if size is None else specify(self.tiling).outputs(size)
        return tuple(shape)

    def compute_output_spec(self, inputs: keras.KerasTensor, mask: Any = None) -> keras.KerasTensor:
        dtype = inputs.dtype if keras.backend.is_float_dtype(inputs.dtype) else "float32"
        shape = self.compute_output_shape(inputs.shape)
        return keras.KerasTensor(shape, self.compute_dtype if self._mixed else dtype)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        axis = check_axis(self.axis, max(len(inputs.shape), 1))
        if previous_mask is None or axis >= len(previous_mask.shape):
            return previous_mask
        spec = specify(self.tiling)
        return keras.ops.repeat(previous_mask, spec.copies * spec.k, axis)

    def _refuse_to_be_an_activation(self) -> None:
        """Keras' own layers declare that their activation keeps the width."""
        for scope in global_state.get_global_attribute("name_scope_stack") or ():
            owner = scope.caller
            if getattr(owner, "activation", None) is self and owner.call.__module__.startswith(
                ("keras.", "fta_adapters.")
            ):
                raise ValueError(
                    f"{type(self).__name__} widens its input, so it cannot be the activation of "
                    f"{type(owner).__name__}. Add it as a layer of its own after that one."
                )


@keras.saving.register_keras_serializable(package="fta_core")
class FTALayer(_Activation):
    """The fuzzy tiling activation, ``(…, d)`` → ``(…, d·tiles)``. See `fta_core.Tiling`.

    The output has the input's type, or the compute type under a mixed-precision policy.
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        tiles: int = 20,
        eta: ArrayLike | None = None,
        ramp: Ramp = "paper",
        axis: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(Tiling(low, high, tiles, eta, ramp), axis, **kwargs)

    def _activate(self, z: Any) -> Any:
        return fta(z, self.tiling, self.axis)


@keras.saving.register_keras_serializable(package="fta_core")
class TALayer(_Activation):
    """The tiling activation, whose gradient is 0. See `fta_core.ta`."""

    _SAVED = "low", "high", "tiles"

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        tiles: int = 20,
        closed: Closed = "both",
        axis: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(Tiling(low, high, tiles), axis, **kwargs)
        self.closed = check_closed(closed)

    def _activate(self, z: Any) -> Any:
        return ta(z, self.tiling, self.closed, self.axis)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "closed": self.closed}
