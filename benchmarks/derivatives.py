"""Derivatives other than a plain step's, in a network of Linear(32, 256), LayerNorm and a head."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fta_core import Spec, Tiling, fta_linear

from . import peers
from .measure import Rows, Step, race

BATCH, INPUTS, UNITS, TILING = 256, 32, 256, Tiling(-3, 3)
OUTPUTS = 1, 64
Wrap = Callable[[Any], Any]


def _torch_network(head: str, outputs: int) -> Any:
    from torch import nn

    from fta_adapters.torch import FTALinear

    from .torch_peers import Formula

    heads: dict[str, list[nn.Module]] = {
        "ReLU": [nn.ReLU(), nn.Linear(UNITS, outputs)],
        "FTALinear": [FTALinear(UNITS, outputs, tiling=TILING)],
        "formula": [Formula(TILING), nn.Linear(TILING.tiles * UNITS, outputs)],
    }
    norm = nn.LayerNorm(UNITS, elementwise_affine=False)
    return nn.Sequential(nn.Linear(INPUTS, UNITS), norm, *heads[head])


def _torch_steps(head: str, outputs: int, compiles: bool) -> dict[str, Step]:
    """Autograd cannot differentiate compiled code twice, so that is written with `torch.func`."""
    import torch
    from torch import func

    model, x = _torch_network(head, outputs), torch.randn(BATCH, INPUTS)
    weights = list(model.parameters())
    named = {name: weight.detach() for name, weight in model.named_parameters()}
    vector = {name: torch.randn_like(weight) for name, weight in named.items()}
    critics = func.stack_module_state([model, _torch_network(head, outputs)])[0]
    wrap: Wrap = torch.compile if compiles else lambda f: f

    def call(state: Any, x: Any = x) -> Any:
        return func.functional_call(model, state, x)

    def loss(state: Any) -> Any:
        return call(state).square().mean()

    def penalty_of(state: Any) -> Any:
        return func.grad(lambda x: call(state, x).sum())(x).square().mean()

    def penalty() -> Any:
        inputs = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)
        return torch.autograd.grad(slope.square().mean(), weights, allow_unused=True)

    def along(state: Any) -> Any:
        return sum((g * vector[name]).sum() for name, g in func.grad(loss)(state).items())

    def hessian_vector() -> Any:
        first = torch.autograd.grad(model(x).square().mean(), weights, create_graph=True)
        return torch.autograd.grad(first, weights, list(vector.values()))

    # A streaming step: TD(λ) on one example, with a trace for each weight.
    traces, one = [torch.zeros_like(weight) for weight in weights], x[:1]
    value = wrap(lambda x: model(x)[0, 0])

    def streaming() -> None:
        slopes = torch.autograd.grad(predicted := value(one), weights)
        with torch.no_grad():
            torch._foreach_mul_(traces, 0.8)
            torch._foreach_add_(traces, slopes)
            torch._foreach_add_(weights, traces, alpha=1e-6 * (1 - predicted.item()))

    jvp = wrap(lambda state: func.jvp(call, (state,), (vector,)))
    twice, of_along = wrap(func.grad(penalty_of)), wrap(func.grad(along))
    both = wrap(lambda state: torch.vmap(call)(state))
    return {
        "gradient penalty": (lambda: twice(named)) if compiles else penalty,
        "Hessian-vector product": (lambda: of_along(named)) if compiles else hessian_vector,
        "`func.jvp`": lambda: jvp(named),
        "`func.grad` of `func.grad`": lambda: twice(named),
        "`vmap` over two critics": lambda: torch.autograd.grad(
            both(critics).square().mean(), list(critics.values())
        ),
        "traces at batch 1": streaming,
    }


def in_torch() -> Rows:
    """torch: the derivative, and the outputs; µs"""
    import torch

    contenders = {
        "ReLU": ("ReLU", False),
        "FTALinear": ("FTALinear", False),
        "FTALinear, compiled": ("FTALinear", True),
        "formula": ("formula", False),
        "formula, compiled": ("formula", True),
    }
    rows = {}
    for outputs in OUTPUTS:
        torch.compiler.reset()
        steps = {n: _torch_steps(head, outputs, flag) for n, (head, flag) in contenders.items()}
        for kind in steps["ReLU"]:
            rows[f"{kind}, {outputs}"] = race({n: each[kind] for n, each in steps.items()}, 3)
    return rows


def in_jax() -> Rows:
    """JAX under jit: the derivative, and the outputs; µs"""
    import jax

    formula, spec = peers.jax_formula(TILING), Spec(TILING)
    heads = {
        "ReLU": lambda z, weight, bias: jax.nn.relu(z) @ weight + bias,
        "`fta_linear`": lambda z, weight, bias: fta_linear(z, weight, bias, spec),
        "formula": lambda z, weight, bias: formula(z) @ weight + bias,
    }

    def steps(name: str, outputs: int) -> dict[str, Step]:
        rows = UNITS * (1 if name == "ReLU" else TILING.tiles)
        shapes = (BATCH, INPUTS), (INPUTS, UNITS), (UNITS,), (rows, outputs), (outputs,)
        x, *weights = (jax.random.normal(jax.random.key(0), shape) for shape in shapes)
        vector = [weight + 1 for weight in weights]

        def call(weights: Any, x: Any) -> Any:
            return heads[name](jax.nn.standardize(x @ weights[0] + weights[1]), *weights[2:])

        def along(function: Any) -> Step:
            compiled = jax.jit(lambda w, v, x: jax.jvp(lambda w: function(w, x), (w,), (v,)))
            return lambda: jax.block_until_ready(compiled(weights, vector, x))

        gradient = jax.grad(lambda weights, x: (call(weights, x) ** 2).mean())
        return {"forward mode": along(call), "Hessian-vector product": along(gradient)}

    rows = {}
    for outputs in OUTPUTS:
        found = {name: steps(name, outputs) for name in heads}
        for kind in found["ReLU"]:
            rows[f"{kind}, {outputs}"] = race({name: each[kind] for name, each in found.items()})
    return rows


def on_tensorflow() -> Rows:
    """Keras on TensorFlow, an Adam step with a gradient penalty: the outputs; µs"""
    import keras
    import tensorflow as tf
    from keras import layers

    from fta_adapters.keras import FTADense

    x = tf.constant(np.random.default_rng(0).standard_normal((BATCH, INPUTS), np.float32))

    def step(*head: keras.Layer, xla: bool = False) -> Step:
        norm = layers.LayerNormalization(center=False, scale=False)
        model = keras.Sequential([keras.Input((INPUTS,)), layers.Dense(UNITS), norm, *head])
        optimizer = keras.optimizers.Adam(1e-6)

        @tf.function(jit_compile=xla)
        def train(x: Any) -> None:
            with tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    out = model(x)
                loss = tf.reduce_mean(out**2) + tf.reduce_mean(inner.gradient(out, x) ** 2)
            optimizer.apply(outer.gradient(loss, model.trainable_weights), model.trainable_weights)

        return lambda: train(x)

    def formula(outputs: int) -> list[keras.Layer]:
        tiles = layers.Lambda(peers.tensorflow_formula(TILING), (TILING.tiles * UNITS,))
        return [tiles, layers.Dense(outputs)]

    return {
        str(outputs): race(
            {
                "ReLU": step(layers.ReLU(), layers.Dense(outputs)),
                "FTADense": step(FTADense(outputs, tiling=TILING)),
                "formula": step(*formula(outputs)),
                "formula under XLA": step(*formula(outputs), xla=True),
            }
        )
        for outputs in OUTPUTS
    }
