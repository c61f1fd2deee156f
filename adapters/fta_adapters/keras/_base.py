"""What the layers share: their tiling travels in the config and in weights files."""

import dataclasses
import sys
from collections.abc import Callable, MutableMapping
from typing import Any, Self

import keras
import numpy as np

from fta_core import Spec, Tiling, Tilings
from fta_core.data import Data, batches, is_stream, to_numpy

from .._tiled import Tiled
from . import _private

RECORD = "tiling"

Config = dict[str, Any]
Shape = tuple[int | None, ...]
Tensor = Any  # the backend's


def is_in_tensorflow_graph(x: Tensor) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and tf.is_symbolic_tensor(x)


def _is_traced(x: Tensor) -> bool:
    """torch's compiler notices a new tiling by itself, so it does not count."""
    if keras.backend.backend() == "jax":
        return isinstance(x, sys.modules["jax"].core.Tracer)
    return keras.backend.backend() == "tensorflow" and is_in_tensorflow_graph(x)


class TiledLayer(Tiled, keras.layers.Layer):
    """A batch of scalars, of shape ``(batch,)``, has one feature."""

    _SAVED: tuple[str, ...] = "low", "high", "tiles", "eta", "ramp"

    def __init__(self, **kwargs: Any) -> None:
        # Autocast would round the input, which can move it across an edge.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        self._features: int | None = None  # once it is built
        self._takes_scalars = False
        self._was_traced = False
        self._watch: Callable[[Tensor, Tensor], None] | None = None

    @classmethod
    def from_tiling(cls, tiling: Tilings, **kwargs: Any) -> Self:
        return cls(tiling=tiling, **kwargs)

    def build(self, input_shape: Shape) -> None:
        self._takes_scalars = len(input_shape) == 1
        self._features = 1 if len(input_shape) < 2 else input_shape[self.axis]
        if self._features is not None:
            self._stand_in().out_features(self._features)  # raises if per-feature bounds differ

    def _compute(self, z: Tensor, spec: Spec) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        z = inputs[:, None] if len(inputs.shape) == 1 else inputs
        if self._spec is None and _private.is_finding_shapes():
            return self._compute(z, self._stand_in())
        if self._spec is None and _is_traced(z) and keras.backend.backend() == "jax":
            raise RuntimeError(
                f"{self.name} has no bounds yet. On JAX, a failed fit or predict leaves a Keras "
                "model without its weights: build it again, and adapt it or load weights first."
            )
        out = self._compute(z, self._ready_spec())
        if _is_traced(out):
            if not (self._was_traced or _private.is_finding_shapes()):
                self._was_traced = True
        elif self._watch:
            self._watch(z, mask)
        return out

    def adapt(self, data: Data, coverage: float = 0.99) -> None:
        if self._takes_scalars and is_stream(data):
            data = (to_numpy(batch).reshape(-1, 1) for batch in batches(data))
        super().adapt(data, coverage)

    def _is_frozen(self) -> bool:
        return not self.trainable

    def _is_float64(self) -> bool:
        return bool(self.compute_dtype == "float64")

    def _obstacle(self, spec: Spec) -> str:
        if self._was_traced:
            return (
                "functions that were compiled for fit, predict or tf.data would keep the old one. "
                "Build the model again, or use clone_model and set_weights, and change that one."
            )
        return self._other_shape(spec, self._features) if self.built else ""

    def save_own_variables(self, store: MutableMapping[str, Tensor]) -> None:
        super().save_own_variables(store)
        if self._spec:
            store[RECORD] = np.frombuffer(self._spec.to_bytes(), "<f8")

    def load_own_variables(self, store: MutableMapping[str, Tensor]) -> None:
        stored = {name: store[name] for name in store.keys()}  # noqa: SIM118 (it is no dict)
        if RECORD in stored:
            self._load(np.asarray(stored.pop(RECORD), "<f8").tobytes())
        super().load_own_variables(stored)

    def get_config(self) -> Config:
        config, tilings = super().get_config(), self._spec.tilings if self._spec else ()
        saved = [dataclasses.asdict(t) for t in tilings]
        if self._recipe:
            recipe = dataclasses.asdict(self._recipe)
            config |= {name: recipe[name] for name in self._SAVED if name in recipe}
            return config | {"adapted": saved}
        if len(saved) > 1:
            return config | {"tilings": saved}
        return config | {name: saved[0][name] for name in self._SAVED}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        config = keras.saving.deserialize_keras_object(dict(config))
        if tilings := config.pop("tilings", None):
            config["tiling"] = [Tiling(**each) for each in tilings]
        adapted = config.pop("adapted", None)
        layer = cls(**config)
        if adapted:
            layer.tiling = [Tiling(**each) for each in adapted]
        return layer
