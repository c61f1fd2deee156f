"""Online learners for drifting streams. Each has ten settings to be tuned over."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from kan.KANLayer import KANLayer
from river import preprocessing, tree
from torch import Tensor, nn

from fta_adapters.torch import FTALinear

RATES = 0.0003, 0.001, 0.003, 0.01, 0.03
TILES = 40  # and as many intervals in the KAN's grid


class Learner(Protocol):
    def predict(self, x: np.ndarray) -> np.ndarray: ...

    def learn(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns what it predicted before it saw y."""

    def review(self, window: np.ndarray) -> None:
        """Called now and then with the inputs since the last time."""


class Network:
    def __init__(self, rate: float, *layers: nn.Module) -> None:
        self.model = nn.Sequential(*layers)
        self.optimizer = torch.optim.Adam(self.model.parameters(), rate)

    @torch.no_grad()
    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.model.eval()(torch.from_numpy(x)).numpy()

    def learn(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        self.optimizer.zero_grad()
        predicted = self.model(torch.from_numpy(x))
        nn.functional.mse_loss(predicted, torch.from_numpy(y)).backward()
        self.optimizer.step()
        return predicted.detach().numpy()

    def review(self, window: np.ndarray) -> None:
        pass


class Tiled(Network):
    """FTALinear on the raw inputs, alone or before 32 ReLUs."""

    def __init__(self, first: np.ndarray, rate: float, is_deep: bool, moves: str) -> None:
        self.layer, self.moves = FTALinear(first.shape[1], 32 if is_deep else 1, tiles=TILES), moves
        self.layer.adapt(first)
        super().__init__(rate, self.layer, *[nn.ReLU(), nn.Linear(32, 1)] * is_deep)

    def review(self, window: np.ndarray) -> None:
        if self.moves != "nothing":
            optimizer = self.optimizer if self.moves == "moments too" else None
            self.layer.adapt(window, grow=True, optimizer=optimizer)


class Standardise(nn.Module):
    """By the mean and the deviation of the first inputs or, if it is running, of all so far."""

    def __init__(self, first: np.ndarray, is_running: bool) -> None:
        super().__init__()
        self.count, self.sums, self.squares = 0, torch.zeros(()), torch.zeros(())
        self.is_running = is_running
        self._add(torch.from_numpy(first))

    def _add(self, x: Tensor) -> None:
        x = x.double()
        self.count += len(x)
        self.sums, self.squares = self.sums + x.sum(0), self.squares + x.square().sum(0)
        mean = self.sums / self.count
        self.mean, self.scale = mean.float(), (self.squares / self.count - mean**2).rsqrt().float()

    def forward(self, x: Tensor) -> Tensor:
        if self.is_running and self.training:
            self._add(x)
        return (x - self.mean) * self.scale


def relu(first: np.ndarray, rate: float, is_wide: bool) -> Network:
    width = 256 if is_wide else 64
    hidden = nn.Linear(first.shape[1], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return Network(rate, Standardise(first, True), *hidden, nn.Linear(width, 1))


def layer_norm(first: np.ndarray, rate: float, is_wide: bool) -> Network:
    width = 256 if is_wide else 64
    hidden = nn.Linear(first.shape[1], width), nn.LayerNorm(width, elementwise_affine=False)
    return Network(rate, Standardise(first, True), *hidden, FTALinear(width, 1, -3, 3))


class Splines(KANLayer):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]


class Kan(Network):
    """One of pykan's layers, or two with 8 units between them, and pykan's own grid update."""

    def __init__(self, first: np.ndarray, rate: float, is_deep: bool) -> None:
        widths = first.shape[1], *[8] * is_deep, 1
        layers = [Splines(a, b, num=TILES) for a, b in itertools.pairwise(widths)]
        super().__init__(rate, Standardise(first, False), *layers)
        self.review(first)

    @torch.no_grad()
    def review(self, window: np.ndarray) -> None:
        x = self.model[0](torch.from_numpy(window))
        for layer in list[Any](self.model)[1:]:
            layer.update_grid_from_samples(x)
            x = layer(x)


class Tree:
    """river's adaptive Hoeffding tree, which takes an example at a time."""

    def __init__(self, first: np.ndarray, leaf: Any, grace_period: int) -> None:
        self.scaler = preprocessing.StandardScaler()
        self.tree = tree.HoeffdingAdaptiveTreeRegressor(
            grace_period, leaf_prediction=leaf, seed=int(torch.initial_seed())
        )
        for row in first.tolist():
            self.scaler.learn_one(dict(enumerate(row)))

    def predict(self, x: np.ndarray) -> np.ndarray:
        rows = (self.scaler.transform_one(dict(enumerate(row))) for row in x.tolist())
        return np.array([[self.tree.predict_one(row)] for row in rows])

    def learn(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        predicted = self.predict(x)
        for row, (target,) in zip(x.tolist(), y.tolist(), strict=True):
            self.scaler.learn_one(example := dict(enumerate(row)))
            self.tree.learn_one(self.scaler.transform_one(example), target)
        return predicted

    def review(self, window: np.ndarray) -> None:
        pass


_OF_NETWORKS = list(itertools.product(RATES, (False, True)))
_OF_TREES = list(itertools.product(("model", "adaptive"), (25, 50, 100, 200, 400)))
LEARNERS: dict[str, tuple[Callable[..., Learner], list[Any]]] = {
    "FTA, grown": (partial(Tiled, moves="moments too"), _OF_NETWORKS),
    "without `optimizer=`": (partial(Tiled, moves="weights"), _OF_NETWORKS),
    "adapted once": (partial(Tiled, moves="nothing"), _OF_NETWORKS),
    "ReLU": (relu, _OF_NETWORKS),
    "LayerNorm and FTA": (layer_norm, _OF_NETWORKS),
    "KAN": (Kan, _OF_NETWORKS),
    "river's tree": (Tree, _OF_TREES),
}
