"""A fused layer that has been exported, beside the paper's formula exported in the same way."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fta_core import Tiling

from . import peers
from .measure import Rows, Step, race

# inputs, tiles, outputs
LAYERS = (64, 20, 4), (7, 10, 1), (200, 32, 64)
BATCHES = 256, 1

Start = Callable[[np.ndarray], Step]  # given an input, it makes a call of the exported model


def _inputs(batch: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, d), np.float32) / 2


def _in_onnx_runtime(path: Path) -> Start:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda z: functools.partial(session.run, None, {session.get_inputs()[0].name: z})


def _keras_to_onnx(model: Any, example: np.ndarray, folder: Path) -> Start:
    model(example)  # Keras exports only a model that has been called
    model.export(str(folder / "model.onnx"), format="onnx", verbose=False)
    return _in_onnx_runtime(folder / "model.onnx")


def _keras_to_tflite(model: Any, example: np.ndarray, folder: Path) -> Start:
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    model(example)
    model.export(str(folder), verbose=False)
    content = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()

    def start(z: np.ndarray) -> Step:
        interpreter = Interpreter(model_content=content, num_threads=1)
        index = interpreter.get_input_details()[0]["index"]
        interpreter.resize_tensor_input(index, z.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(index, z)
        return interpreter.invoke

    return start


def _torch_to_onnx(model: Any, example: np.ndarray, folder: Path) -> Start:
    import torch

    inputs, batch = (torch.from_numpy(example),), {0: torch.export.Dim("batch")}
    path = folder / "model.onnx"
    torch.onnx.export(model.eval(), inputs, path, dynamic_shapes=(batch,), verbose=False)
    return _in_onnx_runtime(path)


def _keras_models(d: int, k: int, out: int) -> dict[str, Any]:
    import keras

    from fta_adapters.keras import FTADense

    formula = keras.layers.Lambda(peers.tensorflow_formula(Tiling(-1, 1, k)), (d * k,))
    parts = {"formula": [formula, keras.layers.Dense(out)]} | _ours(
        functools.partial(FTADense, out, tiles=k), d
    )
    return {name: keras.Sequential([keras.Input((d,)), *x]) for name, x in parts.items()}


def _torch_models(d: int, k: int, out: int) -> dict[str, Any]:
    from torch import nn

    from fta_adapters.torch import FTALinear

    from .torch_peers import Formula

    parts = {"formula": [Formula(Tiling(-1, 1, k)), nn.Linear(d * k, out)]} | _ours(
        functools.partial(FTALinear, d, out, tiles=k), d
    )
    return {name: nn.Sequential(*x) for name, x in parts.items()}


def _ours(layer: Callable[..., Any], d: int) -> dict[str, list[Any]]:
    (with_edges := layer()).adapt(_inputs(1000, d))
    return {
        "paper's ramp": [layer(-1, 1)],
        "continuous ramp": [layer(-1, 1, ramp="continuous")],
        "edges": [with_edges],
    }


def _table(models: Callable[..., dict[str, Any]], export: Callable[..., Start]) -> Rows:
    rows = {}
    for sizes in LAYERS:
        starts = {}
        for name, model in models(*sizes).items():
            with tempfile.TemporaryDirectory() as folder:
                starts[name] = export(model, _inputs(2, sizes[0]), Path(folder))
        for batch in BATCHES:
            z = _inputs(batch, sizes[0])
            rows[str((batch, *sizes))[1:-1]] = race({n: start(z) for n, start in starts.items()})
    return rows


def keras_to_onnx() -> Rows:
    """Keras in ONNX Runtime: batch, d, k, out; µs"""
    return _table(_keras_models, _keras_to_onnx)


def keras_to_tflite() -> Rows:
    """Keras in TFLite: batch, d, k, out; µs"""
    return _table(_keras_models, _keras_to_tflite)


def torch_to_onnx() -> Rows:
    """torch in ONNX Runtime: batch, d, k, out; µs"""
    return _table(_torch_models, _torch_to_onnx)
