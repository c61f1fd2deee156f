"""Adapt, diagnose or monitor every FTA layer of a model."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
from keras.ops import is_tensor

from fta_core import Missing
from fta_core.data import Data, Inputs, column_names

from .._state import Fitting
from .._survey import (
    MOST_EXAMPLES,
    AsInTraining,
    Batch,
    Reports,
    Survey,
    adaptable,
    has_never_trained,
)
from .._tiled import THIS_THREAD, Tensor
from . import _private, _tracing
from ._base import TiledLayer

LOGGED = "below", "above", "nan", "no_gradient", "instance_sparsity", "overlap_sparsity"


def adapt(
    model: keras.Layer,
    data: Data,
    coverage: float | None = None,
    batch_size: int | None = None,
    steps: int | None = None,
    *,
    grow: bool = False,
    missing: Missing = "seen",
    refit: bool = True,
) -> None:
    """Fit the edges of every layer that was built without bounds to the inputs that reach it.

    Layers are fitted in the order in which they run. If anything fails, no layer changes.

    Args:
        model: A model, or any layer that holds others.
        data: The model's input, as an array or a DataFrame; a tuple or a dict of its several
            inputs; or an iterable of batches, such as a tf.data.Dataset.
        coverage: The central share of each feature that lies between its first and last edge. By
            default all of it does, apart from wild values.
        batch_size: How many examples of an array the model runs on at a time. The default is
            that of a stateful RNN, or else 1,024, or fewer if a layer is very wide.
        steps: How many batches to read. Data that repeats for ever needs it.
        grow: For a stream. The edges go on covering what they did, and widen where the data has
            moved past them. If it has not, they and the weights stay as they are.
        missing: Which features can have missing values: those in which NaN has ever been
            ``"seen"``, or ``"any"``.
        refit: Whether the weights of fused layers follow their edges, which keeps their functions.
            The moments and the moving average of whichever optimizer trains them follow too.

    Example:
        >>> import keras
        >>> import numpy as np
        >>> from fta_adapters.keras import FTADense, adapt
        >>> model = keras.Sequential([keras.Input((3,)), FTADense(1, tiles=10)])
        >>> adapt(model, np.random.default_rng(0).uniform(0, 10, (1000, 3)))
        >>> tuple(model.layers[0].edges.shape)
        (3, 11)
    """
    survey = _survey(model, data, batch_size, steps, reread=len(_layers(model)) > 1)
    layers: dict[str, Any] = dict(survey.layers)
    how = Fitting(coverage, grow, missing, refit, getattr(model, "optimizer", None))
    survey.adapt(adaptable(layers, lambda name: not layers[name].trainable), how)


def diagnose(model: keras.Layer, inputs: Data, steps: int | None = None) -> Reports:
    """Run data through a model for inference, and report how it falls on each FTA layer.

    Args:
        model: A model, or any layer that holds others.
        inputs: The model's input, in any form that `adapt` takes.
        steps: How many batches to read. Data that repeats for ever needs it.

    Returns:
        A dict from each layer's name to its `fta_core.Report`. Print it to see them all.

    Example:
        >>> import keras
        >>> import numpy as np
        >>> from fta_adapters.keras import FTALayer, diagnose
        >>> model = keras.Sequential([keras.Input((1,)), FTALayer(0, 1, name="tiles")])
        >>> diagnose(model, np.array([[0.2], [0.7], [5.0], [9.0]]))["tiles"].above
        0.5
    """
    return _survey(model, inputs, None, steps, reread=False).diagnose()


class RangeMonitor(keras.callbacks.Callback):
    """A callback that adds each FTA layer's shares and sparsities to every epoch's logs.

    They are named ``NAME/below``, ``NAME/above`` and so on, after the fields of `fta_core.Report`.
    Keras runs callbacks in order, so list it before CSVLogger, TensorBoard or any other that reads
    the logs.

    Args:
        data: The inputs to diagnose, in any form that `adapt` takes.
        steps: How many batches to read. Data that repeats for ever needs it.

    Attributes:
        reports: The latest reports in full, by layer.

    Example:
        >>> import keras
        >>> import numpy as np
        >>> from fta_adapters.keras import FTADense, RangeMonitor
        >>> x = np.array([[0.2], [0.7], [5.0], [9.0]])
        >>> model = keras.Sequential([keras.Input((1,)), FTADense(1, 0, 1, name="head")])
        >>> model.compile("sgd", "mse")
        >>> model.fit(x, x, callbacks=[RangeMonitor(x)], verbose=0).history["head/above"]
        [0.5]
    """

    def __init__(self, data: Data, steps: int | None = None) -> None:
        super().__init__()
        self.data = _inputs(data, steps, reread=True) if isinstance(data, Iterator) else data
        self.steps = steps
        self.reports = Reports()

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        self.reports = diagnose(self.model, self.data, self.steps)
        if logs is not None:
            for name, report in self.reports.items():
                logs.update({f"{name}/{figure}": getattr(report, figure) for figure in LOGGED})


def _layers(model: keras.Layer) -> dict[str, TiledLayer]:
    layers: dict[str, TiledLayer] = {}
    for layer in _private.nested_layers(model):
        if isinstance(layer, TiledLayer):
            layers[layer.name + (f" ({len(layers)})" if layer.name in layers else "")] = layer
    return layers


def _inputs(data: Data, steps: int | None, reread: bool) -> Inputs:
    def map_nest(function: Callable, nest: Batch, is_leaf: Callable) -> Batch:
        def visit(x: Batch) -> Batch:  # None tells Keras to look inside
            is_nest = x is None or (keras.tree.is_nested(x) and not is_leaf(x))
            return None if is_nest else function(x)

        return keras.tree.traverse(visit, nest)

    if isinstance(data, Inputs):
        return data
    return Inputs(data, map_nest, steps, reread, cuts_vectors=True)


def _survey(
    model: keras.Layer, data: Data, batch_size: int | None, steps: int | None, reread: bool
) -> Survey:
    """This builds the model, which may make more layers."""
    _private.put_weights_back(model)
    if isinstance(data, list) and len(getattr(model, "inputs", None) or ()) > 1:
        data = tuple(data) if hasattr(data[0], "shape") else data  # several inputs, as fit has them
    inputs = _inputs(data, steps, reread or not model.built)
    stateful = [x for x in _private.nested_layers(model) if getattr(x, "stateful", False)]
    if not model.built:
        for batch in inputs.batches(batch_size or MOST_EXAMPLES):
            placeholder = functools.partial(_placeholder, fixes_batch=bool(stateful))
            model(inputs.map_arrays(placeholder, _as_inputs(model, inputs, batch)))
            break
    states = keras.tree.flatten([getattr(layer, "states", None) or [] for layer in stateful])
    if states and batch_size is None:
        batch_size = states[0].shape[0]
    start_pass = functools.partial(_start_pass, model, inputs)
    return Survey(_layers(model), start_pass, inputs, batch_size, model.weights)


def _placeholder(x: Tensor, fixes_batch: bool) -> keras.KerasTensor:
    return keras.KerasTensor(x.shape if fixes_batch else (None, *x.shape[1:]), x.dtype)


def _as_inputs(model: keras.Layer, inputs: Inputs, batch: Batch) -> Batch:
    """Of a dict or a table, a model whose inputs have names gets only those that it names."""
    columns = list(batch) if isinstance(batch, Mapping) else column_names(batch) or []
    if columns and (declared := getattr(model, "inputs", None)):
        structure = getattr(model, "input", None)  # which a Sequential lacks
        names = list(structure) if isinstance(structure, Mapping) else [x.name for x in declared]
        if set(names) <= set(columns):
            batch = {name: batch[name] for name in names}
    batch = inputs.map_arrays(lambda x: x if is_tensor(x) else inputs.to_numpy(x), batch)
    batch = list(batch) if isinstance(batch, tuple) else batch
    if any(map(is_tensor, keras.tree.flatten(batch))):  # Keras refuses a mix of the two
        return inputs.map_arrays(keras.ops.convert_to_tensor, batch)
    return batch


def _start_pass(model: keras.Layer, inputs: Inputs) -> Callable[[Batch], None]:
    norms = filter(_is_untrained_norm, _private.nested_layers(model))
    hooks = [(norm, _as_in_training(norm)) for norm in norms]
    scope = keras.StatelessScope()  # it takes what the model would write, such as an RNN's states

    def run(batch: Batch) -> None:
        with contextlib.ExitStack() as undo, scope, _tracing.never_tracing():
            for norm, hook in hooks:
                undo.enter_context(_private.before_each_call(norm, hook))
            model(_as_inputs(model, inputs, batch), training=False)

    return run


def _is_untrained_norm(layer: keras.Layer) -> bool:
    """One that is not trainable keeps to its statistics in training too."""
    if not (isinstance(layer, keras.layers.BatchNormalization) and layer.built and layer.trainable):
        return False
    return has_never_trained(layer.moving_mean, layer.moving_variance)


def _as_in_training(norm: keras.layers.BatchNormalization) -> Callable[[Tensor, Tensor], Tensor]:
    moments = functools.partial(keras.ops.moments, keepdims=True)
    standardise = AsInTraining(norm.axis, norm.epsilon, moments)

    def hook(x: Tensor, mask: Tensor) -> Tensor:
        if THIS_THREAD.survey is None:
            return x
        return standardise(keras.ops.cast(x, keras.backend.result_type(x.dtype, "float32")), mask)

    return hook
