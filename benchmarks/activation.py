"""Forward + backward of the activation on the CPU, in float32, with η = δ."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fta_core import Tiling, fta, fta_vjp

from . import peers
from .measure import Rows, Step, peak_bytes, race

SIZES = [(1, 64, 20), (64, 64, 20), (256, 512, 20), (4096, 512, 20), (256, 512, 4), (256, 512, 256)]
NO_EXTREMES = SIZES[1:3] + SIZES[4:]


def problems(sizes: list[tuple[int, int, int]]) -> Iterator[tuple[str, Tiling, Any, Any]]:
    """Inputs of which 95% are in range, and random incoming gradients."""
    rng = np.random.default_rng(0)
    for batch, d, k in sizes:
        z = rng.standard_normal((batch, d), np.float32) / 2
        grad = rng.standard_normal((batch, d * k), np.float32)
        yield f"{batch}×{d}, k = {k}", Tiling(-1, 1, k), z, grad


def torch_step(activation: Callable[..., Any], z: Any, grad: Any = None) -> Step:
    import torch

    z = torch.as_tensor(z).requires_grad_()
    width = activation(z).shape
    grad = torch.as_tensor(grad) if grad.shape == width else torch.randn(width)
    return lambda: torch.autograd.grad(activation(z), z, grad)


def torch_steps(tiling: Tiling, z: Any, grad: Any) -> dict[str, Step]:
    import torch

    from fta_adapters.torch import FTA

    torch.compiler.reset()
    eager = peers.torch_formula(tiling)
    contenders: dict[str, Any] = {
        "FTA": FTA(tiling.low, tiling.high, tiling.tiles),
        "formula": eager,
        "compiled formula": torch.compile(eager, dynamic=False),
        **peers.packages(tiling),
    }
    return {name: torch_step(each, z, grad) for name, each in contenders.items()}


def in_torch() -> Rows:
    """torch, µs"""
    import torch

    def floor(grad: Any) -> Step:
        tensor = torch.from_numpy(grad)
        return lambda: (torch.from_numpy(np.empty_like(grad)).fill_(1), tensor.sum())

    return {
        label: race(torch_steps(tiling, z, grad) | {"floor": floor(grad)})
        for label, tiling, z, grad in problems(SIZES)
    }


def per_feature() -> Rows:
    """torch with per-feature bounds, µs"""
    from fta_adapters.torch import FTA

    def steps(t: Tiling, z: Any, grad: Any) -> dict[str, Step]:
        own = FTA(-np.linspace(0.9, 1.1, z.shape[1]), 1, t.tiles)
        return {
            "shared": torch_step(FTA(-1, 1, t.tiles), z, grad),
            "per feature": torch_step(own, z, grad),
        }

    return {label: race(steps(*problem)) for label, *problem in problems(SIZES)}


def memory() -> Rows:
    """torch, peak MB beyond the input and the incoming gradient"""
    label, tiling, z, grad = next(problems([(4096, 512, 20)]))
    peaks = {name: peak_bytes(step) / 1e6 for name, step in torch_steps(tiling, z, grad).items()}
    return {label: peaks | {"the output": grad.nbytes / 1e6}}


def in_numpy() -> Rows:
    """NumPy, µs"""

    def steps(tiling: Tiling, z: Any, grad: Any) -> dict[str, Step]:
        by_hand = peers.by_hand(tiling, np)
        return {
            "fta + fta_vjp": lambda: (fta(z, tiling), fta_vjp(z, grad, tiling)),
            "formula": lambda: by_hand(z, grad),
        }

    return {label: race(steps(*problem)) for label, *problem in problems(SIZES[1:])}


def in_tensorflow(xla: bool = False) -> Rows:
    """TensorFlow graph, µs"""
    import tensorflow as tf

    from fta_adapters.keras import FTALayer

    def step(activation: Callable[..., Any], z: Any, grad: Any) -> Step:
        @tf.function(jit_compile=xla)
        def both(z: Any, grad: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(z)
                out = activation(z)
            return out, tape.gradient(out, z, grad)

        z, grad = tf.constant(z), tf.constant(grad)
        return lambda: both(z, grad)

    return {
        label: race(
            {
                "FTALayer": step(FTALayer(t.low, t.high, t.tiles), z, grad),
                "formula": step(peers.tensorflow_formula(t), z, grad),
            }
        )
        for label, t, z, grad in problems(NO_EXTREMES)
    }


def in_xla() -> Rows:
    """TensorFlow under XLA, µs"""
    return in_tensorflow(xla=True)
