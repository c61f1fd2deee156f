"""The maze's auxiliary tasks: what a second head on the representation learns to predict."""

from typing import get_args

import torch
from torch import Tensor
from torch.nn import functional

from ..envs.maze import CELLS, agent_cells
from .config import DQN, Auxiliary
from .network import QNetwork
from .replay import Batch

GOALS = {"virtual-1": [(7, 7)], "virtual-5": [(7, 7), (0, 0), (0, 14), (14, 0), (14, 14)]}
TASKS: tuple[Auxiliary, ...] = get_args(Auxiliary)


def outputs(config: DQN, actions: int) -> int:
    """The width of the second head, or 0 if there is none."""
    layer = config.layer
    return {
        "none": 0,
        "reward": actions,
        **{name: actions * len(goals) for name, goals in GOALS.items()},
        "reconstruction": CELLS.size * 3,
        "successor": actions * layer.width * (layer.tiles if layer.bound else 1),
    }[config.auxiliary or "none"]


def loss(
    config: DQN, network: QNetwork, target: QNetwork, batch: Batch, z: Tensor, z_next: Tensor
) -> Tensor:
    """The mean squared error. ``z`` is the network's body now, and ``z_next`` the target's next."""
    predicted = network.auxiliary(z)
    if config.auxiliary != "reconstruction":
        predicted = batch.chosen(_by_action(network, predicted))
    return functional.mse_loss(predicted, _wanted(config, network, target, batch, z, z_next))


@torch.no_grad()
def _wanted(
    config: DQN, network: QNetwork, target: QNetwork, batch: Batch, z: Tensor, z_next: Tensor
) -> Tensor:
    if config.auxiliary == "reward":
        return batch.reward[..., None]
    if config.auxiliary == "reconstruction":
        return batch.observation.flatten(2) / 255
    later = _by_action(target, target.auxiliary(z_next)) * batch.discount[..., None, None]
    if config.auxiliary in GOALS:  # each goal pays 1 and ends its own episode
        goals = [row * len(CELLS) + column for row, column in GOALS[config.auxiliary]]
        cells = agent_cells(batch.next_observation.numpy(), network.palette)
        return torch.where(torch.from_numpy(cells[..., None] == goals), 1, later.amax(2))
    greedy = batch._replace(action=target.values(z_next).argmax(-1))
    return network.features(z) + greedy.chosen(later)  # the successor features


def _by_action(network: QNetwork, predictions: Tensor) -> Tensor:
    return predictions.unflatten(2, (network.actions, -1))
