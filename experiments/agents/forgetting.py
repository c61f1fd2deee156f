"""Classify scikit-learn's digits online, and measure what each new task does to the earlier."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fta_adapters.torch import FTALinear

from .config import Forgetting

TASKS, CHECKS = 5, 4  # checks of every task's accuracy, per task
TUNING = 1  # a second number in the key of a tuning seed, so that it equals no reported seed


class Task(NamedTuple):
    x: Tensor
    y: Tensor
    test_x: Tensor
    test_y: Tensor


class Elephant(nn.Module):
    """Of Lan, Vasan and Mahmood (arXiv 2509.19159). Its gradient is sparse too."""

    def __init__(self, width: float) -> None:
        super().__init__()
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return (1 + (x / self.width).square().square()).reciprocal()


@functools.cache
def digits() -> Task:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(np.float32(images / 16), labels, random_state=0, stratify=labels)
    x, test_x, y, test_y = map(torch.tensor, parts)
    return Task(x, y, test_x, test_y)


def tasks(config: Forgetting, rng: np.random.Generator) -> list[Task]:
    x, y, test_x, test_y = digits()
    found = []
    for pair in torch.tensor(rng.permutation(10)).view(TASKS, 2):
        pixels, classes = rng.permutation(64), torch.arange(10)
        if config.stream == "classes":
            pixels, classes = np.arange(64), pair
        rows = rng.permutation(np.flatnonzero(torch.isin(y, classes)))[: config.steps]
        tested = torch.isin(test_y, classes)
        found.append(Task(x[rows][:, pixels], y[rows], test_x[tested][:, pixels], test_y[tested]))
    return found


def network(config: Forgetting) -> nn.Module:
    layer = config.layer
    model = nn.Sequential(nn.Linear(64, layer.width))
    if layer.norm:
        model.append(nn.LayerNorm(layer.width, elementwise_affine=False))
    if tiling := layer.tiling():
        sparse = config.optimizer == "sparse-adam"
        return model.append(FTALinear(layer.width, 10, tiling=tiling, sparse=sparse))
    model.append(Elephant(config.elephant) if config.elephant else nn.ReLU())
    return model.append(nn.Linear(layer.width, 10))


def optimizers(config: Forgetting, model: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    if config.optimizer == "sgd":
        return [torch.optim.SGD(model.parameters(), rate)]
    sparse = [m.weight for m in model.modules() if isinstance(m, FTALinear)]
    dense = [p for p in model.parameters() if all(p is not weight for weight in sparse)]
    adam = torch.optim.Adam(dense, rate, fused=True)
    return [adam, torch.optim.SparseAdam(sparse, rate)] if sparse else [adam]


def run(config: Forgetting, rate: float, seed: Sequence[int]) -> np.ndarray:
    """The test accuracy at each check, on each task. No task tells the network which it is."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(rng.integers(2**63))
    model, stream, accuracies = network(config), tasks(config, rng), []
    steppers = optimizers(config, model, rate)
    for task in stream:
        for part in np.array_split(np.arange(len(task.y)), CHECKS):
            for i in part.tolist():
                nn.functional.cross_entropy(model(task.x[i]), task.y[i]).backward()
                for optimizer in steppers:
                    optimizer.step()
                    optimizer.zero_grad()
            with torch.no_grad():
                right = [model(t.test_x).argmax(1) == t.test_y for t in stream]
            accuracies.append([each.float().mean().item() for each in right])
    return np.array(accuracies)


def train(
    config: Forgetting, seeds: Sequence[int], progress: Callable[[float], None] = lambda done: None
) -> list[dict[str, list]]:
    """Choose the rate with the best final accuracy on the tuning seeds, then run ``seeds``."""
    total, done = len(config.rates) * config.tuning_seeds + len(seeds), 0

    def counted(rate: float, *seed: int) -> np.ndarray:
        nonlocal done
        progress((done := done + 1) / total)
        return run(config, rate, seed)

    tuning = [
        float(np.mean([counted(rate, n, TUNING)[-1] for n in range(config.tuning_seeds)]))
        for rate in config.rates
    ]
    rate = config.rates[np.argmax(tuning)]
    chosen = {"learning_rate": [rate], "tuning_accuracy": tuning}
    return [{"accuracy": counted(rate, seed).tolist(), **chosen} for seed in seeds]
