"""What the layers share: how they are built, called and configured."""

import dataclasses
from typing import Any, Self

import keras
import numpy as np

from fta_core import Spec, Tiling, Tilings
from fta_core.data import Examples

from .. import _state
from .._learned import Writes
from .._state import Fitting, Limits, State
from .._tiled import Tensor
from . import _private, _tracing
from ._store import StoringLayer

BACKENDS = "tensorflow", "jax", "torch", "numpy"

Config = dict[str, Any]
Shape = tuple[int | None, ...]


class TiledLayer(StoringLayer):
    """A batch of scalars, of shape ``(batch,)``, has one feature."""

    _SAVED: tuple[str, ...] = "low", "high", "tiles", "eta", "ramp"

    def __init__(self, state: State, **kwargs: Any) -> None:
        if (backend := keras.backend.backend()) not in BACKENDS:
            raise RuntimeError(
                f"{type(self).__name__} does not run on Keras' {backend} backend. Set "
                "KERAS_BACKEND to tensorflow, jax or torch, from which you can export to ONNX."
            )
        # Autocast would round the input, which can move it across an edge.
        super().__init__(state, **{**kwargs, "autocast": False})
        self.supports_masking = True
        self._awaits_a_model = False  # whether it made weights before any model had called it

    @classmethod
    def from_tiling(cls, tiling: Tilings, **kwargs: Any) -> Self:
        """The same as the constructor with ``tiling=tiling`` and these ``kwargs``."""
        return cls(tiling=tiling, **kwargs)

    def build(self, input_shape: Shape) -> None:
        features = 1 if len(input_shape) < 2 else input_shape[self.axis]
        state = _state.checked(self._state, self._limits()._replace(features=features), self._state)
        self._features, self._state = features, state
        self._build_weights(input_shape)
        self._make_weights_for(state)

    def _build_weights(self, input_shape: Shape) -> None:
        """Make any weights but the edges, which come after them."""

    def _adapted(self, examples: Examples, limits: Limits, how: Fitting) -> tuple[State, Writes]:
        if any(_private.value_outside_stateless_scope(x) is None for x in self.weights):
            raise RuntimeError(
                f"the weights of {self.name} are inside fit, which would undo this. In a callback, "
                "call adapt(self.model, data)."
            )
        return super()._adapted(examples, limits, how)

    def _write(self, state: State) -> None:
        if state.edges is not None and not self.built:
            self._awaits_a_model = True
            self._build_for_edges(len(state.edges))
        super()._write(state)

    def _build_for_edges(self, features: int) -> None:
        """Make any weights that come before the edges, in a layer that is not built yet."""

    # Running

    @_private.without_autograph
    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if isinstance(inputs, np.ndarray) and inputs.dtype == self.variable_dtype == "float64":
            inputs = keras.ops.convert_to_tensor(inputs, "float64")  # or it could become float32
        if self._awaits_a_model and (keras.backend.is_keras_tensor(inputs) or _private.callers()):
            # Orbax matches weights by path, so the paths must not depend on when `adapt` ran.
            self._awaits_a_model = False
            _private.move_into_caller(self)
        return super().__call__(inputs, *args, **kwargs)

    def _compute(self, z: Tensor, spec: Spec) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        z = inputs[:, None] if len(inputs.shape) == 1 else inputs
        if keras.backend.is_int_dtype(z.dtype):
            z = keras.ops.cast(z, self._limits().dtype)
        if _private.is_finding_shapes():  # the edges change no shape, and may not be fitted yet
            return self._rounded(self._compute(z, self._state.spec), z)
        out = self._rounded(self._compute(*self._to_tile(z, mask)), z)
        if not self._was_traced and _tracing.is_traced(out):
            self._was_traced = True
        return out

    def _rounded(self, out: Tensor, z: Tensor) -> Tensor:
        """The output in the type that the layer declares for an input such as z."""
        return out

    # The config

    def get_config(self) -> Config:
        config, state = super().get_config(), self._state
        tilings = [dataclasses.asdict(t) for t in state.spec.tilings]
        if state.can_adapt:
            (positions,) = _state.without_bounds(state).spec.tilings
            config |= {n: getattr(positions, n) for n in self._SAVED if n not in ("low", "high")}
            return config if state.on_edges else config | {"adapted": tilings}  # given later
        if len(tilings) > 1:
            return config | {"tilings": tilings}
        return config | {name: tilings[0][name] for name in self._SAVED}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        config = keras.saving.deserialize_keras_object(dict(config))
        if tilings := config.pop("tilings", None):
            config["tiling"] = [Tiling(**each) for each in tilings]
        given_later = config.pop("adapted", None)
        layer = cls(**config)
        if given_later:
            layer.tiling = [Tiling(**each) for each in given_later]
        return layer
