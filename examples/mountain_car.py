"""DQN with no target network on MountainCar: FTA beside ReLU, in about three minutes."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn
from tqdm import tqdm

from fta_adapters.torch import FTALinear

WARM_UP, BATCH, GAMMA, EPSILON = 5_000, 64, 0.99, 0.1


def network(activation: str) -> nn.Module:
    head: nn.Module = nn.Sequential(nn.ReLU(), nn.Linear(64, 3))
    if activation == "FTA":
        head = FTALinear(64, 3, low=-20, high=20, tiles=20)  # FTA and the linear layer, fused
    for parameter in head.parameters():
        nn.init.uniform_(parameter, -0.003, 0.003)
    return nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), head)


def train(activation: str, steps: int, seed: int) -> list[tuple[int, float]]:
    """The step at which each episode ended, and its return."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng, q = np.random.default_rng(seed), network(activation)
    optimizer = torch.optim.Adam(q.parameters(), lr=1e-4, fused=True)
    env = gym.make("MountainCar-v0", max_episode_steps=2_000)
    replay = np.empty((steps, 7), np.float32)  # state, next state, action, reward, discount
    state, total, episodes = env.reset(seed=seed)[0], 0.0, []

    bar = tqdm(range(steps), f"{activation:4}", position=int(activation == "ReLU"), mininterval=1)
    for step in bar:
        if step < WARM_UP or rng.random() < EPSILON:
            action = int(rng.integers(3))
        else:
            with torch.no_grad():
                action = int(q(torch.from_numpy(state)).argmax())
        after, reward, terminal, cut, _ = env.step(action)
        replay[step] = *state, *after, action, reward, 0 if terminal else GAMMA  # a cut bootstraps
        state, total = after, total + float(reward)
        if terminal or cut:
            episodes.append((step + 1, total))
            bar.set_postfix(last_return=total, refresh=False)
            state, total = env.reset()[0], 0.0

        if step >= WARM_UP:
            batch = torch.from_numpy(replay[rng.integers(step + 1, size=BATCH)])
            states, afters, actions, rewards, discounts = batch.split([2, 2, 1, 1, 1], dim=1)
            with torch.no_grad():
                target = rewards + discounts * q(afters).amax(1, keepdim=True)
            optimizer.zero_grad()
            nn.functional.mse_loss(q(states).gather(1, actions.long()), target).backward()
            optimizer.step()
    return episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="mountain_car.png")
    args = parser.parse_args()
    if args.steps <= WARM_UP:
        parser.error(f"--steps must exceed the {WARM_UP} random steps that come first")

    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        runs = {name: pool.submit(train, name, args.steps, args.seed) for name in ("FTA", "ReLU")}
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, run in runs.items():
        ends, returns = np.transpose(run.result())
        axes.plot(ends, returns, ".-", label=name)
        print(f"\n{name}: the last 10 episodes averaged {returns[-10:].mean():.0f}", end="")
    axes.set(xlabel="steps", ylabel="return", title="MountainCar, DQN with no target network")
    axes.legend()
    figure.savefig(args.out)
    print(f"\nThe curves are in {args.out}")


if __name__ == "__main__":
    main()
