"""What the layers of every framework share. Each change is a function of `_state`, then a write."""

import threading
from collections.abc import Callable

import numpy as np

from fta_core import Missing, Spec, Tiling, Tilings, tile_position
from fta_core.data import Data, Examples

from . import _state
from ._learned import Learned, Tensor, Writes, moved
from ._legacy import Recipe, Settings  # noqa: F401 (pickles look for them here)
from ._state import Fitting, Limits, State


class _ThisThread(threading.local):
    # While a survey runs a model, each layer hands it the layer itself, its input and any mask.
    # It answers with a state to try, or with None for the layer's own.
    survey: Callable[["Tiled", Tensor, Tensor], State | None] | None = None


THIS_THREAD = _ThisThread()


class Tiled:
    """A layer with a tiling. Each framework's store fills in the methods that raise here."""

    axis = -1
    _is_fused = False  # whether it has the weights that its tiles go on to
    edges: Tensor  # None if the bounds were given
    gaps: Tensor
    _state: State  # as it was last read or written: anyone may have changed the weights since

    @property
    def spec(self) -> Spec | None:
        """The `fta_core.Spec` of the given tiling. It is None for a layer with edges."""
        state = self._current()
        return None if state.on_edges else state.spec

    @property
    def tiling(self) -> Tiling | tuple[Tiling, ...] | None:
        """The given tiling, or a tuple of several. Assign to it to change the bounds.

        It is None for a layer with edges.
        """
        if (spec := self.spec) is None:
            return None
        return spec.tilings if spec.copies > 1 else spec.tilings[0]

    @tiling.setter
    def tiling(self, tiling: Tilings) -> None:
        self._write(_state.assigned(self._state, self._limits(), tiling))

    @property
    def position_tiling(self) -> Tiling | None:
        """For a layer with edges, the tiling of the positions among them. Otherwise None."""
        state = self._current()
        return state.spec.tilings[0] if state.on_edges else None

    def adapt(
        self,
        data: Data,
        coverage: float | None = None,
        steps: int | None = None,
        *,
        grow: bool = False,
        missing: Missing = "seen",
        refit: bool = True,
        optimizer: object = None,
    ) -> None:
        """Fit each feature's edges to the quantiles of this layer's inputs.

        A fused layer that had edges keeps its function, as its weights are refitted to the new
        ones. An unfused layer cannot reach the next layer's weights, so train again after it moves.

        Args:
            data: ``(…, d)``. An array, a DataFrame, or an iterable of batches, such as a
                tf.data.Dataset or a DataLoader.
            coverage: The central share of each feature that lies between its first and last edge.
                By default all of it does, apart from wild values.
            steps: How many batches to read. Data that repeats for ever needs it.
            grow: For a stream. The edges go on covering what they did, and widen where the data has
                moved past them. If it has not, they and the weights stay as they are.
            missing: Which features can have missing values: those in which NaN has ever been
                ``"seen"``, or ``"any"``.
            refit: Whether a fused layer's weights follow its edges.
            optimizer: The one that trains the layer. Its moments then follow too, which makes the
                layer forget less. A Keras layer finds its own.
        """
        limits = self._limits(getattr(data, "dtype", None))
        examples = Examples(data, self.axis, steps, limits.features)
        how = Fitting(coverage, grow, missing, refit, optimizer)
        self._take(*self._adapted(examples, limits, how))

    def _adapted(self, examples: Examples, limits: Limits, how: Fitting) -> tuple[State, Writes]:
        """What `adapt` is to write."""
        old = self._read()
        new = _state.adapted(old, limits, examples, how)
        if not (how.refit and self._is_fused) or old.edges_or_bounds is None:
            return new, []
        if np.all(old.edges == new.edges):
            return new, []
        return new, moved(self._learned(how.optimizer), old, new, examples)

    def _take(self, state: State, writes: Writes) -> None:
        self._write(state)
        for tensor, numbers in writes:
            self._assign(tensor, numbers)

    def _copy_state(self, other: "Tiled") -> None:
        self._write(_state.checked(self._state, self._limits(), other._read()))

    def _to_tile(self, z: Tensor, mask: Tensor = None) -> tuple[Tensor, Spec]:
        """The arguments for `fta`: z or its position among the edges, and the spec."""
        survey = THIS_THREAD.survey
        if survey is not None and (trial := survey(self, z, mask)):
            if trial.edges is not None:  # until then, the model only has to run
                z = tile_position(z, trial.edges, self.axis, trial.gaps)
            return z, trial.spec
        state = self._current()
        if state.on_edges:
            edges, gaps = self._fitted_edges(z)
            z = tile_position(z, edges, self.axis, gaps)
        return z, state.spec

    def _never_adapted(self) -> RuntimeError:
        return RuntimeError(
            f"{type(self).__name__} has no bounds yet. Call its adapt(data), or "
            "adapt(model, data), or load a checkpoint that holds them, or give it low and high."
        )

    # The store

    def _current(self) -> State:
        """The state, with its settings up to date. This is cheap enough for every call."""
        return self._state

    def _read(self) -> State:
        """The state, with its edges and gaps up to date too."""
        raise NotImplementedError

    def _write(self, state: State) -> None:
        """Take a state that has been checked, in place wherever the shapes allow."""
        raise NotImplementedError

    def _limits(self, input_dtype: object = None) -> Limits:
        raise NotImplementedError

    def _fitted_edges(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The framework's own edges and gaps, to use on z. Raises if they were never fitted."""
        raise NotImplementedError

    def _learned(self, optimizer: object) -> Learned:
        """Only a fused layer is asked."""
        raise NotImplementedError

    def _assign(self, tensor: Tensor, numbers: np.ndarray) -> None:
        raise NotImplementedError

    def _is_symbolic(self, z: Tensor) -> bool:
        """Whether z only stands for numbers, which a survey therefore cannot read."""
        return False
