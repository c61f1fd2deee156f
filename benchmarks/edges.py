"""What a fused layer pays for edges from data, over given bounds. It has 20 tiles."""

import os
from typing import Any

import numpy as np

from .measure import Rows, Step, race

SIZES = [(1, 32, 64), (256, 32, 64), (64, 8, 4), (4096, 100, 16), (256, 256, 256)]


def _columns(batch: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, d), np.float32)


def in_torch() -> Rows:
    """FTALinear: batch, d, out; µs"""
    import torch

    from fta_adapters.torch import FTALinear

    def steps(batch: int, d: int, out: int, is_hidden: bool) -> dict[str, Step]:
        z, grad = torch.tensor(_columns(batch, d), requires_grad=is_hidden), torch.randn(batch, out)
        given, adapted = FTALinear(d, out, -3, 3, ramp="continuous"), FTALinear(d, out)
        adapted.adapt(_columns(1000, d))

        def step(layer: FTALinear) -> Step:
            inputs = [*layer.parameters(), *[z] * is_hidden]
            return lambda: torch.autograd.grad(layer(z), inputs, grad)

        return {"given bounds": step(given), "edges": step(adapted)}

    return {
        str(size)[1:-1] + ", with the input's gradient" * is_hidden: race(steps(*size, is_hidden))
        for size in SIZES
        for is_hidden in (False, True)
    }


def _in_keras(backend: str) -> Rows:
    os.environ["KERAS_BACKEND"] = backend
    import keras

    from fta_adapters.keras import FTADense

    def step(layer: Any, batch: int, d: int, out: int) -> Step:
        model = keras.Sequential([keras.Input((d,)), layer])
        model.compile(keras.optimizers.SGD(1e-6), "mse")
        x, y = _columns(batch, d), _columns(batch, out)
        return lambda: model.train_on_batch(x, y)

    def steps(batch: int, d: int, out: int) -> dict[str, Step]:
        given, adapted = FTADense(out, -3, 3, ramp="continuous"), FTADense(out)
        adapted.adapt(_columns(1000, d))
        return {"given bounds": step(given, batch, d, out), "edges": step(adapted, batch, d, out)}

    return {str(size)[1:-1]: race(steps(*size)) for size in SIZES}


def on_tensorflow() -> Rows:
    """FTADense on TensorFlow, train_on_batch: batch, d, out; µs"""
    return _in_keras("tensorflow")


def on_jax() -> Rows:
    """FTADense on JAX, train_on_batch: batch, d, out; µs"""
    return _in_keras("jax")
