"""Online regression while the inputs' distribution wanders."""

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .adam import Adam
from .config import Drift
from .layers import Chain
from .network import body, head

TEST_POINTS = 500  # evenly spaced quantiles of the long-run distribution
CHECKS = 80  # of the error, per run


def truth(x: Tensor) -> Tensor:
    return torch.sin(2 * torch.pi * x**2)


def stream(rng: np.random.Generator, difficulty: float, steps: int, hold: int) -> np.ndarray:
    """Inputs around a mean that walks. Together they are N(0, 1/4), whatever the difficulty."""
    means = [rng.normal(0, difficulty**0.5 / 2)]
    while len(means) * hold < steps:
        means.append((1 - difficulty) ** 0.5 * means[-1] + rng.normal(0, difficulty / 2))
    return rng.normal(np.repeat(means, hold)[:steps], (1 - difficulty) ** 0.5 / 2)


def train(
    config: Drift, seeds: Sequence[int], progress: Callable[[float], None] = lambda done: None
) -> list[dict[str, Any]]:
    """Per seed, the squared error on the long-run distribution, by difficulty and by check."""
    members = [(np.random.default_rng(s), d) for s in seeds for d in config.difficulties]
    rngs, layer = [rng for rng, _ in members], config.layer
    network = Chain(body(rngs, [1, layer.width], layer, glorot=False), head(rngs, layer, [1]))
    adam = Adam(network.parameters(), config.learning_rate)

    inputs = np.stack([stream(rng, d, config.steps, config.hold) for rng, d in members], axis=1)
    quantiles = [NormalDist(0, 0.5).inv_cdf((i + 0.5) / TEST_POINTS) for i in range(TEST_POINTS)]
    test = torch.tensor(quantiles).expand(len(members), -1)[..., None]
    errors, checks = [], []
    for step, x in enumerate(torch.tensor(inputs).float()[..., None, None], 1):
        adam.minimize((network(x) - truth(x)).square().sum())
        if step * CHECKS % config.steps < CHECKS:  # evenly spaced, and at the last step
            with torch.no_grad():
                errors.append((network(test) - truth(test)).square().mean((1, 2)))
            checks.append(step)
        progress(step / config.steps)
    by_seed = torch.stack(errors, 1).unflatten(0, (len(seeds), -1))
    return [{"step": checks, "error": error.tolist()} for error in by_seed]
