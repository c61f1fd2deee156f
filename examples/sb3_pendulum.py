"""SAC and DDPG learn Pendulum with FTA in the critic, beside Stable-Baselines3's own ReLU."""

import argparse

import numpy as np
import torch
from stable_baselines3 import DDPG, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

from fta_adapters.sb3 import FTASACPolicy, FTATD3Policy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=8_000)
parser.add_argument("--seeds", type=int, default=3)
args = parser.parse_args()
torch.set_num_threads(1)


def score(algorithm: type, policy: type | str, seed: int) -> float:
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1)) if algorithm is DDPG else None
    options = {"policy_kwargs": {"net_arch": [64, 64]}, "learning_rate": 1e-3, "batch_size": 128}
    model = algorithm(policy, "Pendulum-v1", action_noise=noise, seed=seed, **options)
    mean, _ = evaluate_policy(model.learn(args.steps), make_vec_env("Pendulum-v1", seed=100), 20)
    return float(np.mean(mean))


for algorithm, tiled in (SAC, FTASACPolicy), (DDPG, FTATD3Policy):
    for name in "FTA", "ReLU":
        policy = tiled if name == "FTA" else "MlpPolicy"
        scores = [f"{score(algorithm, policy, seed):.0f}" for seed in range(args.seeds)]
        print(f"{algorithm.__name__} with {name}, return by seed:", *scores, flush=True)
