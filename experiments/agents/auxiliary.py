"""The maze's auxiliary tasks: what a second head on the representation learns to predict."""

from typing import get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..envs.maze import CELLS, agent_cells
from . import activations
from .config import DQN, Auxiliary
from .network import QNetwork
from .replay import Batch

GOALS = {"virtual-1": [(7, 7)], "virtual-5": [(7, 7), (0, 0), (0, 14), (14, 0), (14, 14)]}
TASKS: tuple[Auxiliary, ...] = get_args(Auxiliary)
PIXELS = CELLS.size * 3
# The source's. Its images run from 0 to 255, so their errors are large.
WEIGHTS = dict.fromkeys(TASKS, 1.0) | {"reconstruction": 1e-4, "successor": 1e-4}


def outputs(config: DQN, actions: int) -> int:
    """The width of the second head, or 0 if there is none."""
    return {
        "none": 0,
        "reward": 1,
        **dict.fromkeys(GOALS, actions),
        "reconstruction": PIXELS,
        "successor": activations.features(config.layer),
    }[config.auxiliary or "none"]


def loss(
    config: DQN, network: QNetwork, target: QNetwork, batch: Batch, z: Tensor, z_next: Tensor
) -> Tensor:
    """The mean squared error. ``z`` is the network's body now, and ``z_next`` the target's next."""
    wanted = _wanted(config, network, target, batch, z_next)
    if config.auxiliary == "successor":
        return _successor_loss(config, network, batch, z, wanted)
    predicted = network.auxiliary(z)
    if config.auxiliary in GOALS:
        predicted = batch.chosen(predicted)
    return config.auxiliary_weight * functional.mse_loss(predicted, wanted)


def _successor_loss(
    config: DQN, network: QNetwork, batch: Batch, z: Tensor, later: Tensor
) -> Tensor:
    # These heads are most of a step's work, so they see an image once, however often it was drawn.
    places = agent_cells(batch.observation.numpy(), network.palette)
    _, firsts, which = np.unique(places, axis=1, return_index=True, return_inverse=True)
    distinct, repeat = z[:, firsts], torch.from_numpy(which)
    # As in the source, the representation in the target gets a gradient too.
    errors = (network.auxiliary(distinct) - network.features(distinct)).index_select(1, repeat)
    images = network.next_image(distinct).index_select(1, repeat)
    of_features = functional.mse_loss(errors, later.expand_as(errors))
    of_image = functional.mse_loss(images, batch.next_observation.float())
    return config.auxiliary_weight * of_features + of_image


@torch.no_grad()
def _wanted(
    config: DQN, network: QNetwork, target: QNetwork, batch: Batch, z_next: Tensor
) -> Tensor:
    if config.auxiliary == "reward":
        return batch.reward[..., None]
    if config.auxiliary == "reconstruction":
        return batch.observation.flatten(2).float()
    later = batch._replace(action=batch.next_action).chosen(target.auxiliary(z_next))
    later *= batch.discount
    if config.auxiliary == "successor":  # the source adds this one number to every feature
        return later[..., None]
    goals = [row * len(CELLS) + column for row, column in GOALS[config.auxiliary or ""]]
    arrived = np.isin(agent_cells(batch.next_observation.numpy(), network.palette), goals)
    return torch.from_numpy(arrived) + later
