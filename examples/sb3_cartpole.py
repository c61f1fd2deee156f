"""Stable-Baselines3's DQN learns CartPole through FTA, and is saved and loaded again."""

import argparse

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

from fta_adapters.sb3 import FTADQNPolicy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.set_num_threads(1)

model = DQN(
    FTADQNPolicy,
    "CartPole-v1",
    learning_rate=1e-3,
    batch_size=64,
    train_freq=1,
    target_update_interval=100,
    learning_starts=1_000,
    seed=args.seed,
)
model.learn(args.steps).save("cartpole.zip")
mean, _ = evaluate_policy(DQN.load("cartpole.zip"), model.get_env(), 20)  # type: ignore[arg-type]
print(f"Mean return of 20 episodes, out of 500: {mean:.0f}")
