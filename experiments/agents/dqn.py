"""DQN, for every RL suite. Several seeds train side by side and share nothing."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import flatdim
from torch.nn import functional

from . import auxiliary, environments
from .adam import Adam
from .config import DQN
from .network import QNetwork
from .replay import Batch, Replay

LOSSES: dict[str, Callable] = {"squared": functional.mse_loss, "huber": functional.huber_loss}
PROBES = 256  # replayed observations on which sparsity is measured

Log = dict[str, list[Any]]


def train(
    config: DQN, seeds: Sequence[int], progress: Callable[[float], None] = lambda done: None
) -> tuple[list[Log], QNetwork]:
    """A log per seed, and the trained networks. ``progress`` is told the share that is done."""
    rngs = [np.random.default_rng(seed) for seed in seeds]
    test_rngs = [rng.spawn(1)[0] for rng in rngs]  # so that evaluating never changes training
    envs = [environments.make(config) for _ in seeds]
    observations = environments.start(config, envs, rngs)
    replay = Replay(observations, min(config.buffer, config.steps))

    predictions = auxiliary.outputs(config, flatdim(envs[0].action_space))
    network = QNetwork(rngs, config, envs[0], predictions)
    target = copy.deepcopy(network) if config.target_every else network
    adam = Adam(
        network.parameters(),
        config.learning_rate,
        config.weight_decay,
        config.amsgrad,
        config.gradient_clip,
    )

    logs: list[Log] = [defaultdict(list) for _ in seeds]
    returns, streaks, running = [0.0] * len(seeds), [0] * len(seeds), set(range(len(seeds)))
    draws = uniforms(rngs, 2 + config.batch)
    discounts = {False: config.gamma, True: config.gamma if config.bootstrap_terminal else 0}
    for step in range(1, config.steps + 1):
        # Act, and remember. A time limit leaves the discount alone; a terminal state may zero it.
        draw = next(draws)
        actions = act(network, observations, epsilon(config, step), draw)
        outcomes = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        transitions = [
            (observations[i], actions[i], reward, next_observation, discounts[bool(terminal)])
            for i, (next_observation, reward, terminal, _, _) in enumerate(outcomes)
        ]
        replay.add(
            transitions, [terminal or truncated for _, _, terminal, truncated, _ in outcomes]
        )

        # Learn.
        updates = step - config.random_steps
        if updates > 0:
            adam.minimize(loss(config, network, target, replay.sample(draw[:, 2:])))
            if is_due(config, "updates", updates):
                follow(target, network, slice(None), config.target_rate)

        # Move on, to a new episode if this one is over.
        for i, (next_observation, reward, terminal, truncated, _) in enumerate(outcomes):
            observations[i] = envs[i].reset()[0] if terminal or truncated else next_observation
            returns[i] += float(reward)
            if (terminal or truncated) and i in running:
                logs[i]["episode_end"].append(step)
                logs[i]["episode_return"].append(returns[i])
                returns[i], streaks[i] = 0.0, streaks[i] + 1 if terminal else 0
                episodes = len(logs[i]["episode_end"])
                if is_due(config, "episodes", episodes):
                    follow(target, network, i, config.target_rate)
                if episodes == config.episodes or streaks[i] == config.streak:
                    running.remove(i)

        # Measure.
        if config.evaluate_every and step % config.evaluate_every == 0:
            probes = replay.sample(np.stack([rng.random(PROBES) for rng in test_rngs]))
            found = network.sparsity(probes.observation)
            found["evaluation_return"] = evaluate(config, network, test_rngs)
            for i in running:
                for name, values in found.items():
                    logs[i][name].append(values[i])
        progress(step / config.steps)
        if not running:
            break

    for i, env in enumerate(envs):
        env.close()
        if not all(weights[i].isfinite().all() for weights in network.parameters()):
            logs[i]["diverged_by"].append(step)
    return logs, network


def loss(config: DQN, network: QNetwork, target: QNetwork, batch: Batch) -> torch.Tensor:
    """The sum over seeds of the mean over the batch, so that each seed gets its own gradient."""
    with torch.no_grad():
        z_next = target.body(batch.next_observation)
        wanted = batch.reward.addcmul(batch.discount, target.values(z_next).amax(-1))
    z = network.body(batch.observation)
    total = LOSSES[config.loss](batch.chosen(network.values(z)), wanted)
    if config.l1:
        total = total + config.l1 * network.features(z).abs().sum(-1).mean()
    if config.l2:
        total = total + config.l2 * network.features(z).square().sum(-1).mean()
    if config.auxiliary:
        total = total + auxiliary.loss(config, network, target, batch, z, z_next)
    return total * len(wanted)


def act(network: QNetwork, observations: np.ndarray, epsilon: float, draw: np.ndarray) -> list[int]:
    """ε-greedy actions, from two uniform numbers per seed."""
    explore, actions = draw[:, 0] < epsilon, (draw[:, 1] * network.actions).astype(int)
    if not explore.all():
        actions = np.where(explore, actions, network.greedy(observations))
    return actions.tolist()


def epsilon(config: DQN, step: int) -> float:
    if config.epsilon_decay:
        return config.epsilon + (1 - config.epsilon) * math.exp(-step / config.epsilon_decay)
    return 1 if step <= config.random_steps else config.epsilon


def is_due(config: DQN, unit: str, count: int) -> bool:
    """Whether the target network moves after this many updates or episodes."""
    every = config.target_every
    return every is not None and config.target_unit == unit and count % every == 0


@torch.no_grad()
def follow(target: QNetwork, network: QNetwork, seeds: int | slice, rate: float) -> None:
    for slow, fast in zip(target.weights, network.weights, strict=True):
        slow[seeds].lerp_(fast[seeds], rate)


def evaluate(config: DQN, network: QNetwork, rngs: list[np.random.Generator]) -> list[float]:
    """The return of one new episode per seed."""
    envs: list[gym.Env] = [environments.make(config) for _ in rngs]
    observations = environments.start(config, envs, rngs)
    returns, running = [0.0] * len(envs), set(range(len(envs)))
    draws = uniforms([rng.spawn(1)[0] for rng in rngs], 2)
    while running:
        actions = act(network, observations, config.evaluation_epsilon, next(draws))
        for i in list(running):
            observations[i], reward, terminal, truncated, _ = envs[i].step(actions[i])
            returns[i] += float(reward)
            if terminal or truncated:
                running.remove(i)
                envs[i].close()
    return returns


def uniforms(rngs: Sequence[np.random.Generator], count: int) -> Iterator[np.ndarray]:
    """Endless ``(seeds, count)`` numbers in [0, 1), drawn in bulk."""
    while True:
        yield from np.stack([rng.random((256, count)) for rng in rngs], axis=1)
