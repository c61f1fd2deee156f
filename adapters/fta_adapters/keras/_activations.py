"""FTA and TA as layers."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

import operator
import sys
from typing import Any

import keras
from numpy.typing import ArrayLike

from fta_core import Closed, Ramp, Spec, Tilings, fta

from .. import _state
from .._tiled import Tensor
from . import _private, _tracing
from ._base import Config, Shape, TiledLayer


class _Activation(TiledLayer):
    def __init__(self, state: _state.State, axis: int, **kwargs: Any) -> None:
        super().__init__(state, **kwargs)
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
        shape[axis] = None if size is None else self._state.spec.out_features(size)
        return tuple(shape)

    def compute_output_spec(
        self, inputs: keras.KerasTensor, mask: Tensor = None
    ) -> keras.KerasTensor:
        dtype = inputs.dtype if keras.backend.is_float_dtype(inputs.dtype) else self._limits().dtype
        shape = self.compute_output_shape(inputs.shape)
        return keras.KerasTensor(shape, self.compute_dtype if self._mixed else dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> Tensor:
        axis = self._feature_axis(inputs.shape)
        if previous_mask is None or axis >= len(previous_mask.shape):
            return previous_mask
        spec = self._state.spec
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
    """The fuzzy tiling activation, which turns each feature into k soft bins.

    Give it ``low`` and ``high``, or give it no bounds and call `adapt`. If a Dense layer comes
    next, `FTADense` computes both faster. It can also move its edges and keep what was learned,
    which this layer cannot: after a second `adapt`, train again.

    Args:
        low: The start of the range, or one per feature. Leave out both bounds to take each
            feature's edges from data, with `adapt`.
        high: The end of the range, or one per feature.
        tiles: The number of tiles k for each feature. The default is 20.
        eta: The width η of the ramp on each side of a tile. The default is the width of a tile. For
            a layer without bounds, it is measured in tiles.
        ramp: ``"paper"`` or ``"continuous"``, as in `fta_core.Tiling`. The default is the paper's
            if you give bounds, and the continuous one if you do not.
        axis: The axis that holds the d features.
        tiling: A `fta_core.Tiling`, a list of them or a `fta_core.Spec`, in place of the bounds and
            the other settings of the tiles.
        **kwargs: Those of any Keras layer, such as ``name`` and ``dtype``.

    Input shape:
        ``(batch, …, d)``. An input of shape ``(batch,)`` is one feature.

    Output shape:
        ``(batch, …, d·k)``. It has the input's type, or the compute type under mixed precision.

    Attributes:
        edges: ``(d, k + 1)``, the non-trainable weight of a layer without bounds. Otherwise None.
        gaps: ``(d,)``, beside the edges. It is above 0 where NaN means a missing value.

    Example:
        >>> import keras
        >>> import numpy as np
        >>> from fta_adapters.keras import FTALayer
        >>> layer = FTALayer(low=0, high=1, tiles=4)
        >>> keras.ops.convert_to_numpy(layer(np.array([[0.3]], "float32")))
        array([[0.95, 1.  , 0.8 , 0.  ]], dtype=float32)

        With edges from data:

        >>> import numpy as np
        >>> from fta_adapters.keras import FTALayer
        >>> prices = np.random.default_rng(0).lognormal(size=(100, 3))
        >>> layer = FTALayer(tiles=10)
        >>> layer.adapt(prices)
        >>> tuple(layer(prices).shape)
        (100, 30)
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
        state = _state.built(low=low, high=high, tiles=tiles, eta=eta, ramp=ramp, tiling=tiling)
        super().__init__(state, axis, **kwargs)


@keras.saving.register_keras_serializable(package="fta_core")
class TALayer(_Activation):
    """The tiling activation, which turns each feature into k hard bins. Its gradient is 0.

    Args:
        low: The start of the range, or one per feature. Leave out both bounds to take each
            feature's edges from data, with `adapt`.
        high: The end of the range, or one per feature.
        tiles: The number of tiles k for each feature. The default is 20.
        closed: Which tiles an input on an edge activates: ``"both"``, or with ``"left"`` only the
            tile whose left edge it is.
        axis: The axis that holds the d features.
        tiling: A `fta_core.Tiling`, a list of them or a `fta_core.Spec`, in place of the bounds and
            the other settings of the tiles.
        **kwargs: Those of any Keras layer, such as ``name`` and ``dtype``.

    Input shape:
        ``(batch, …, d)``. An input of shape ``(batch,)`` is one feature.

    Output shape:
        ``(batch, …, d·k)``.

    Example:
        >>> import keras
        >>> import numpy as np
        >>> from fta_adapters.keras import TALayer
        >>> layer = TALayer(low=0, high=1, tiles=4)
        >>> keras.ops.convert_to_numpy(layer(np.array([[0.3]], "float32")))
        array([[0., 1., 0., 0.]], dtype=float32)
    """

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
        closed = closed or "both"
        state = _state.built(low=low, high=high, tiles=tiles, tiling=tiling, closed=closed)
        super().__init__(state, axis, **kwargs)

    @property
    def closed(self) -> Closed | None:
        return self._state.spec.closed

    def get_config(self) -> Config:
        return {**super().get_config(), "closed": self.closed}
