"""What FTA costs over ReLU in a whole training step, with its optimiser."""

import itertools
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fta_core import Tiling

from . import peers
from .measure import Rows, Step, in_turns, race

# batch, inputs, hidden units, outputs
NETWORKS = {"small": (64, 8, 64, 4), "large": (256, 256, 256, 256)}
STEPS = 100  # of one call of Keras' fit


def _torch_step(model: Any, optimizer: Any, x: Any, y: Any) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        (model(x) - y).square().mean().backward()
        optimizer.step()

    return step


def in_torch() -> Rows:
    """torch, an Adam step, µs"""
    import torch
    from torch import nn

    from fta_adapters.torch import FTALinear

    from .torch_peers import Formula

    def steps(batch: int, inputs: int, d: int, out: int) -> dict[str, Step]:
        heads: dict[str, list[nn.Module]] = {
            "ReLU": [nn.ReLU(), nn.Linear(d, out)],
            "FTALinear": [FTALinear(d, out, -3, 3)],
            "formula + Linear": [Formula(Tiling(-3, 3)), nn.Linear(20 * d, out)],
        }
        x, y, found = torch.randn(batch, inputs), torch.randn(batch, out), {}
        for name, head in heads.items():
            norm = nn.LayerNorm(d, elementwise_affine=False)
            model = nn.Sequential(nn.Linear(inputs, d), nn.ReLU(), nn.Linear(d, d), norm, *head)
            found[name] = _torch_step(
                model, torch.optim.Adam(model.parameters(), 1e-6, fused=True), x, y
            )
        return found

    return {name: race(steps(*sizes)) for name, sizes in NETWORKS.items()}


def _formula_for(backend: str) -> Any:
    if backend == "torch":
        from .torch_peers import Formula

        return lambda tiling: Formula(tiling).forward
    return peers.jax_formula if backend == "jax" else peers.tensorflow_formula


def _step_of_fit(model: Any, x: np.ndarray, y: np.ndarray, batch: int) -> float:
    """The mean microseconds from one step's start to the next, in the second half of an epoch.

    Timing the whole call would mislead: on TensorFlow, `fit` can idle after its last step for as
    long as it trained. The first steps are left out because JAX only puts them in a queue.
    """
    import keras

    starts: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: starts.append(time.perf_counter())
    )
    model.fit(x, y, batch, shuffle=False, verbose=0, callbacks=[clock])
    return float(np.mean(np.diff(starts[STEPS // 2 :]))) * 1e6


def _in_keras(backend: str, is_fused: bool = False) -> Rows:
    os.environ["KERAS_BACKEND"] = backend
    import keras
    from keras import layers

    from fta_adapters.keras import FTADense, FusedAdam

    def fit(batch: int, inputs: int, d: int, out: int, *head: keras.Layer) -> Callable[[], float]:
        norm = layers.LayerNormalization(center=False, scale=False)
        body = keras.Input((inputs,)), layers.Dense(d, activation="relu"), layers.Dense(d), norm
        model = keras.Sequential([*body, *head])
        model.compile((FusedAdam if is_fused else keras.optimizers.Adam)(1e-6), "mse")
        x, y = (
            np.random.default_rng(0).normal(size=(STEPS * batch, n)).astype("f")
            for n in (inputs, out)
        )
        return lambda: _step_of_fit(model, x, y, batch)

    def times(batch: int, inputs: int, d: int, out: int) -> dict[str, float]:
        formula = _formula_for(backend)(Tiling(-3, 3))
        heads = {
            "ReLU": [layers.ReLU(), layers.Dense(out)],
            "FTADense": [FTADense(out, -3, 3)],
            "formula + Dense": [layers.Lambda(formula, (20 * d,)), layers.Dense(out)],
        }
        return in_turns({name: fit(batch, inputs, d, out, *head) for name, head in heads.items()})

    return {name: times(*sizes) for name, sizes in NETWORKS.items()}


def on_tensorflow() -> Rows:
    """Keras on TensorFlow, an Adam step of fit, µs"""
    return _in_keras("tensorflow")


def on_tensorflow_fused() -> Rows:
    """The same with `FusedAdam`, µs"""
    return _in_keras("tensorflow", is_fused=True)


def on_jax() -> Rows:
    """Keras on JAX, an Adam step of fit, µs"""
    return _in_keras("jax")


def on_torch() -> Rows:
    """Keras on torch, an Adam step of fit, µs"""
    return _in_keras("torch")


def online() -> Rows:
    """torch, an SGD step at batch 1, d 256, out 256: k; µs"""
    import torch
    from torch import nn

    from fta_adapters.torch import FTALinear

    from .torch_peers import Bag

    def steps(k: int) -> dict[str, Step]:
        models = {
            "ReLU + Linear": nn.Sequential(nn.ReLU(), nn.Linear(256, 256)),
            "FTALinear, sparse": FTALinear(256, 256, -1, 1, k, sparse=True),
            "FTALinear": FTALinear(256, 256, -1, 1, k),
            "embedding_bag, sparse": Bag(FTALinear(256, 256, -1, 1, k, sparse=True)),
        }
        # New inputs at each step, so that the active rows are not in the cache from the last one.
        inputs, y = (torch.randn(997, 1, 256) / 2).unbind(), torch.randn(1, 256)
        found = {}
        for name, model in models.items():
            stream = itertools.cycle([x.requires_grad_() for x in inputs])
            optimizer = torch.optim.SGD(model.parameters(), 1e-4)
            found[name] = _torch_step(
                lambda stream, model=model: model(next(stream)), optimizer, stream, y
            )
        return found

    return {str(k): race(steps(k)) for k in (20, 256)}
