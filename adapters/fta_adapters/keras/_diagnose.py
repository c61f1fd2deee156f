"""Diagnose every FTA layer of a model."""

import contextlib
import functools
from typing import Any

import keras

from fta_core._diagnose import Reports

from .._recorder import Recorder
from ._base import Tiled


def diagnose(model: keras.Layer, inputs: Any) -> Reports:
    """Run a batch through the model for inference, and return a `fta_core.Report` per FTA layer."""
    model(inputs, training=False)  # building the model calls its layers with placeholders
    layers: dict[str, Tiled] = {}
    for layer in model._flatten_layers():
        if isinstance(layer, Tiled):
            layers[layer.name + (f" ({len(layers)})" if layer.name in layers else "")] = layer
    recorder = Recorder(layers)

    def record(name: str, call: Any, inputs: Any, mask: Any = None) -> Any:
        recorder.record(name, inputs, mask)
        return call(inputs)

    with contextlib.ExitStack() as undo:
        for name, layer in layers.items():
            layer.__dict__["call"] = functools.partial(record, name, layer.call)
            undo.callback(layer.__dict__.pop, "call")
        model(inputs, training=False)
    return recorder.reports()
