"""FTA and TA as layers."""

import operator
import sys
from typing import Any

import keras
from numpy.typing import ArrayLike

from fta_core import Closed, Ramp, Spec, Tilings, fta

from . import _private, _tracing
from ._base import Config, Shape, TiledLayer
from ._tracing import Tensor


class _Activation(TiledLayer):
    def __init__(self, axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = operator.index(axis)

    def get_config(self) -> Config:
        return {**super().get_config(), "axis": self.axis}

    def build(self, input_shape: Shape) -> None:
        self._feature_axis(input_shape)
        super().build(input_shape)

    @_private.without_autograph
    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if _tracing.is_in_foreign_graph(inputs):
            # In a tf.data pipeline, whose tensors Keras would try to convert to its backend's.
            self._was_traced = True
            z = inputs[:, None] if len(inputs.shape) == 1 else inputs
            out = fta(*self._to_tile(z), self.axis)
            return sys.modules["tensorflow"].cast(out, z.dtype) if z.dtype.is_floating else out
        return super().__call__(inputs, *args, **kwargs)

    def _compute(self, z: Tensor, spec: Spec) -> Tensor:
        self._refuse_to_be_an_activation()
        return fta(z, spec, self.axis)

    def _rounded(self, out: Tensor, z: Tensor) -> Tensor:
        if self._mixed:
            return keras.ops.cast(out, self.compute_dtype)
        # The positions of half inputs are float32, and so are their tiles.
        is_wider = out.dtype != z.dtype and keras.backend.is_float_dtype(z.dtype)
        return keras.ops.cast(out, z.dtype) if is_wider else out

    @property
    def _mixed(self) -> bool:
        return bool(self.compute_dtype != self.variable_dtype)

    def _feature_axis(self, shape: Shape) -> int:
        ndim = 2 if len(shape) == 1 else max(len(shape), 1)
        if not -ndim <= self.axis < ndim:
            raise ValueError(f"axis {self.axis} is out of range for an input of shape {shape}")
        return self.axis % ndim

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = [*input_shape, 1] if len(input_shape) < 2 else list(input_shape)
        size = shape[axis := self._feature_axis(input_shape)]
        shape[axis] = None if size is None else self._settings.spec.out_features(size)
        return tuple(shape)

    def compute_output_spec(
        self, inputs: keras.KerasTensor, mask: Tensor = None
    ) -> keras.KerasTensor:
        dtype = inputs.dtype if keras.backend.is_float_dtype(inputs.dtype) else "float32"
        shape = self.compute_output_shape(inputs.shape)
        return keras.KerasTensor(shape, self.compute_dtype if self._mixed else dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> Tensor:
        axis = self._feature_axis(inputs.shape)
        if previous_mask is None or axis >= len(previous_mask.shape):
            return previous_mask
        spec = self._settings.spec
        return keras.ops.repeat(previous_mask, spec.copies * spec.tiles, axis)

    def _refuse_to_be_an_activation(self) -> None:
        """Keras' own layers declare that their activation keeps the width."""
        for owner in _private.callers():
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

    Give it ``low`` and ``high``; or a whole ``tiling``; or neither, and call `adapt`, which fits
    the non-trainable weights ``edges`` and ``gaps``. Then ``eta`` is measured in tiles. By default
    there are 20 tiles, on the paper's ramp for given bounds and the continuous one for edges.
    The output has the input's type, or the compute type under a mixed-precision policy.
    """

    def __init__(
        self,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        tiles: int | None = None,
        eta: ArrayLike | None = None,
        ramp: Ramp | None = None,
        axis: int = -1,
        *,
        tiling: Tilings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, **kwargs)
        self._set_up(low, high, tiles, eta, ramp, tiling)


@keras.saving.register_keras_serializable(package="fta_core")
class TALayer(_Activation):
    """The tiling activation, whose gradient is 0. See `fta_core.ta`, and `FTALayer` for bounds."""

    _SAVED = "low", "high", "tiles"

    def __init__(
        self,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        tiles: int | None = None,
        closed: Closed = "both",
        axis: int = -1,
        *,
        tiling: Tilings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, **kwargs)
        self._set_up(low, high, tiles, None, None, tiling, closed or "both")

    @property
    def closed(self) -> Closed | None:
        return self._settings.spec.closed

    def get_config(self) -> Config:
        return {**super().get_config(), "closed": self.closed}
