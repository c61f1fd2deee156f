"""Where a layer keeps its state: edges and gaps are weights, and files hold the record too."""

from collections.abc import MutableMapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from fta_core.data import to_numpy

from .. import _state
from .._state import Limits, State
from .._tiled import Tensor, Tiled
from . import _private, _tracing

RECORD = "tiling"


class StoringLayer(Tiled, keras.layers.Layer):
    def __init__(self, state: State, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._state, self.edges, self.gaps = state, None, None
        self._features: int | None = None  # once it is built
        self._was_traced = False

    # Reading

    def _read(self) -> State:
        if self.edges is not None:
            with _tracing.eagerly():
                own = [_private.value_outside_stateless_scope(x) for x in (self.edges, self.gaps)]
                if not any(x is None or _tracing.is_traced(x) for x in own):
                    edges, gaps = (to_numpy(x).copy() for x in own)
                    self._state = replace(self._state, edges=edges, gaps=gaps)
        return self._state

    def _has_fitted_edges(self) -> bool:
        """Once they have been seen to be fitted, they are not read again."""
        return self._state.is_fitted or self._read().is_fitted

    def _fitted_edges(self, z: Tensor) -> tuple[Tensor, Tensor]:
        try:
            if self.edges is None:
                raise self._never_adapted()
            edges, gaps = self.edges.value, self.gaps.value
            if not self._has_fitted_edges():  # though a stateless call may have brought others
                edges = _tracing.refusing_nan(edges, self._never_adapted())
        except RuntimeError:
            _private.forget_training_step()  # so that `adapt` and a second `fit` will work
            raise
        if _tracing.is_in_foreign_graph(z):
            return _tracing.read_when_run(self.edges), _tracing.read_when_run(self.gaps)
        return edges, gaps

    @property
    def variables(self) -> list[keras.Variable]:
        """On JAX, this is the last moment at which `fit` or `predict` can fail and lose nothing.

        They go on to take every weight out of the model, and put none back if their step raises.
        """
        is_in_doubt = self.edges is not None and not self._state.is_fitted
        if is_in_doubt and _private.is_taking_the_weights() and not self._has_fitted_edges():
            raise self._never_adapted()
        return super().variables

    def _limits(self, input_dtype: object = None) -> Limits:
        dtype = "float64" if self.variable_dtype == "float64" else "float32"
        return Limits(type(self).__name__, self._features, dtype, self.built, self._was_traced)

    def _is_symbolic(self, z: Tensor) -> bool:
        return _tracing.is_traced(z)

    # Writing

    def _assign(self, tensor: Tensor, numbers: np.ndarray) -> None:
        tensor.assign(numbers.astype(tensor.dtype))

    def _write(self, state: State) -> None:
        self._make_weights_for(state)
        if state.edges is not None:
            self.edges.assign(state.edges)
            self.gaps.assign(state.gaps)
        self._state = state

    def _make_weights_for(self, state: State) -> None:
        """Weights that have the right shape already stay. New ones are not fitted."""
        shape = None if state.edges is None else state.edges.shape
        if self.edges is not None and tuple(self.edges.shape) != shape:
            del self.edges, self.gaps  # so that Keras stops tracking them
            self.edges = self.gaps = None
        if self.edges is None and shape:
            options = {"dtype": self._limits().dtype, "trainable": False, "autocast": False}
            unfitted = keras.initializers.Constant(np.nan)
            with _private.taking_new_weights(self):
                self.edges = self.add_weight(shape, unfitted, name="edges", **options)
                self.gaps = self.add_weight(shape[:1], "zeros", name="gaps", **options)

    # Saving and loading

    def save_own_variables(self, store: MutableMapping[str, Tensor]) -> None:
        super().save_own_variables(store)
        store[RECORD] = np.frombuffer(self._state.record, "<f8")

    def load_own_variables(self, store: MutableMapping[str, Tensor]) -> None:
        """A file numbers the weights in the order in which this layer would save its own."""
        saved = {name: np.asarray(store[name]) for name in store.keys()}  # noqa: SIM118 (no dict)
        record = saved.pop(RECORD).astype("<f8").tobytes() if RECORD in saved else None
        arrays = [saved[name] for name in sorted(saved, key=int)]
        own: dict[str, keras.Variable] = {}
        super().save_own_variables(own)
        weights = [x for x in own.values() if x is not self.edges and x is not self.gaps]
        edges = gaps = None
        if len(arrays) == len(weights) + 2:
            place = next((int(n) for n, x in own.items() if x is self.edges), len(weights))
            edges, gaps = arrays.pop(place), arrays.pop(place)

        state = _state.loaded(self._read(), self._limits(), record, edges, gaps)
        shapes, expected = ([tuple(x.shape) for x in each] for each in (arrays, weights))
        # Edges belong with the weights that were learned on them, so one cannot load alone.
        if shapes != expected or (state.is_fitted if edges is None else not state.on_edges):
            raise ValueError(
                f"{self.name} has weights of shapes {[tuple(x.shape) for x in own.values()]}, but "
                f"the file's have {[x.shape for x in saved.values()]}. The layer has not changed."
                + ("" if self.built else " Build it before you load its weights.")
            )
        self._write(state)
        for weight, array in zip(weights, arrays, strict=True):
            weight.assign(array)
