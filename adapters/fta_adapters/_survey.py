"""Adapt or diagnose all of a model's layers, given its framework's way to run a batch."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fta_core import Report, Tally
from fta_core.data import Examples, Inputs, dtype_name, to_numpy

from . import _state
from ._state import Fitting, State
from ._tiled import THIS_THREAD, Tensor, Tiled

# By default, a batch has as many examples as keep every layer's tiles under a bound, within limits.
FEWEST_EXAMPLES, MOST_EXAMPLES, MOST_TILES = 32, 1024, 1 << 25

Batch = Any  # an array, or a nest of a model's several inputs
Call = tuple[str, np.ndarray, str]  # a layer's name, its input as rows, and that input's own type

_ONE_BATCH_AT_A_TIME = threading.RLock()  # or two surveys of a model could undo each other's hooks


class Reports(dict[str, Report]):
    """A report per layer, by name."""

    def __str__(self) -> str:
        return "\n\n".join(f"{name}\n{report}" for name, report in self.items())


@dataclass
class Survey:
    """Passes over a model's data. No layer changes during one, so others may call the model."""

    layers: Mapping[str, Tiled]
    start_pass: Callable[[], Callable[[Batch], None]]  # gives what runs each batch, for inference
    inputs: Inputs
    batch_size: int | None
    weights: Iterable[Tensor]  # of the whole model
    trials: dict[str, State] = field(default_factory=dict)  # in place of the layers' own states

    def diagnose(self) -> Reports:
        """One report per layer that ran, or one per width if a layer is shared between several."""
        if not self.layers:
            raise ValueError("the model has no FTA layer")
        tallies: dict[str, dict[int, Tally]] = {}
        for name, rows, dtype in self._calls():
            widths, width = tallies.setdefault(name, {}), rows.shape[1]
            if width not in widths:
                state = self.layers[name]._read()
                widths[width] = Tally(state.spec, edges=state.edges, gaps=state.gaps, dtype=dtype)
            widths[width].add(rows)
        if not tallies:
            raise ValueError("no values reached an FTA layer")
        return Reports(
            (name if len(widths) == 1 else f"{name} at width {width}", tally.report())
            for name, widths in tallies.items()
            for width, tally in widths.items()
        )

    def adapt(self, names: list[str], how: Fitting, input_dtype: object = None) -> None:
        """One pass per layer, since its inputs depend on the edges of the layers before it."""
        # A layer's outputs may come back to it as inputs, so it runs on any edges that it has.
        for name in names:
            state = self.layers[name]._read()
            has_edges = state.edges_or_bounds is not None
            self.trials[name] = state if has_edges else _state.without_bounds(state)
        if len(names) > 1:
            in_order = dict.fromkeys(name for name, *_ in self._calls())
            if not (names := [name for name in in_order if name in names]):
                raise ValueError("no values reached a layer that was built without bounds")
        changes = {}
        for name in names:
            layer, examples = self.layers[name], Examples(self._inputs_of(name, how.grow))
            try:
                changes[name] = layer._adapted(examples, layer._limits(input_dtype), how)
            except Exception as error:
                error.add_note(f"This came while adapting layer {name!r}. No layer has changed.")
                raise
            new, writes = changes[name]
            # If its weights are to be refitted, they still go with the old edges.
            self.trials[name] = replace(layer._state, gaps=new.gaps) if writes else new
        for name, change in changes.items():
            self.layers[name]._take(*change)

    def _inputs_of(self, layer: str, grow: bool) -> Iterator[np.ndarray]:
        examples = 0
        for name, rows, _ in self._calls():
            if name == layer:
                examples += len(rows)
                yield rows
        if examples == 1 and not (grow and self.layers[layer]._state.is_fitted):
            raise ValueError("one example has no range. If it is a column, pass it as x[:, None].")

    def _batch_size(self) -> int:
        """An example's tiles come from its own numbers, or go on to a weight with a row each."""
        if self.batch_size is None:
            specs = [layer._state.spec for layer in self.layers.values()]
            widths = [self.inputs.numbers * spec.copies * spec.tiles for spec in specs]
            widest = max([1, *widths, *(size for x in self.weights for size in x.shape)])
            self.batch_size = max(FEWEST_EXAMPLES, min(MOST_TILES // widest, MOST_EXAMPLES))
        return self.batch_size

    def _calls(self) -> Iterator[Call]:
        calls: list[Call] = []
        names = {id(layer): name for name, layer in self.layers.items()}

        def see(layer: Tiled, z: Tensor, mask: Tensor) -> State | None:
            if (name := names.get(id(layer))) is None:
                return None
            if not layer._is_symbolic(z) and (rows := _as_rows(z, layer.axis, mask)).size:
                if name in self.trials:
                    _state.check_width(layer._limits(), rows.shape[1])
                    if self.trials[name].features not in (None, rows.shape[1]):
                        self.trials[name] = _state.without_bounds(self.trials[name])
                calls.append((name, rows, dtype_name(z)))
            return self.trials.get(name)

        run = self.start_pass()
        # The source of the batches may call the model too, and must get its own outputs.
        for batch in self.inputs.batches(self._batch_size()):
            with _ONE_BATCH_AT_A_TIME:
                outer, THIS_THREAD.survey = THIS_THREAD.survey, see
                try:
                    run(batch)
                finally:
                    THIS_THREAD.survey = outer
            yield from calls
            calls.clear()


def adaptable(layers: Mapping[str, Tiled], is_frozen: Callable[[str], bool]) -> list[str]:
    """The layers that adapting a whole model fits. A frozen one keeps whatever bounds it has."""
    names = []
    for name, layer in layers.items():
        state = layer._read()
        if state.can_adapt and not (state.edges_or_bounds is not None and is_frozen(name)):
            names.append(name)
    if not names:
        raise ValueError(
            "there is nothing to adapt: the model has no FTA layer, or each one is frozen or was "
            "given bounds. Build the layer without low and high."
        )
    return names


def has_never_trained(mean: Tensor, variance: Tensor) -> bool:
    """Whether a BatchNorm's statistics are still those that it was made with."""
    return not to_numpy(mean).any() and bool((to_numpy(variance) == 1).all())


class AsInTraining:
    """Goes before a BatchNorm that has never trained, and standardises its input for it.

    Otherwise that norm would pass on raw units, which training will never show the next layer.
    ``moments(x, axes)`` gives the mean and the variance over these axes, and keeps the axes.
    """

    def __init__(
        self, axis: int, epsilon: float, moments: Callable[[Tensor, list[int]], tuple]
    ) -> None:
        self.axis, self.epsilon, self.moments = axis, epsilon, moments
        self.latest: tuple | None = None

    def __call__(self, x: Tensor, mask: Tensor = None) -> Tensor:
        """A single example has no statistics of its own, and gets the latest batch's."""
        counted = x if mask is None else x[mask]
        axis = self.axis % len(x.shape) if mask is None else 1
        if math.prod(counted.shape) > counted.shape[axis]:
            self.latest = self.moments(counted, [n for n in range(len(counted.shape)) if n != axis])
        if self.latest is None:
            raise ValueError(
                "a BatchNorm that has never trained takes its statistics from each batch, but the "
                "first batch has a single example: pass larger batches"
            )
        mean, variance = self.latest
        # The norm itself goes on to divide by √(1 + ε).
        return (x - mean) * ((1 + self.epsilon) / (variance + self.epsilon)) ** 0.5


def _as_rows(z: Tensor, axis: int, mask: Tensor) -> np.ndarray:
    """A copy of a layer's input. ``mask`` covers z's leading axes, and is false at padding."""
    z = np.atleast_1d(to_numpy(z))
    moved = np.moveaxis(z, axis, -1)
    if mask is not None and axis % z.ndim >= len(mask.shape):
        moved = moved[to_numpy(mask) != 0]
    return moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1]).copy()
