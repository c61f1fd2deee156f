"""SAC, TD3 and DDPG learn Pendulum with FTA in the critic, beside Stable-Baselines3's own ReLU."""

import argparse

import numpy as np
import torch
from stable_baselines3 import DDPG, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

from fta_adapters.sb3 import FTASACPolicy, FTATD3Policy
from fta_core import Tiling

ALGORITHMS = {"SAC": SAC, "TD3": TD3, "DDPG": DDPG}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
parser.add_argument("--steps", type=int, default=8_000)
parser.add_argument("--seeds", type=int, default=3)
args = parser.parse_args()
torch.set_num_threads(1)


def score(algorithm: type, policy: type | str, settings: dict[str, Tiling], seed: int) -> float:
    noise = None if algorithm is SAC else NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    networks = {"net_arch": [64, 64], **settings}
    options = {"policy_kwargs": networks, "learning_rate": 1e-3, "batch_size": 128}
    model = algorithm(policy, "Pendulum-v1", action_noise=noise, seed=seed, **options)
    mean, _ = evaluate_policy(model.learn(args.steps), make_vec_env("Pendulum-v1", seed=100), 20)
    return float(np.mean(mean))


for algorithm in (ALGORITHMS[name] for name in args.algorithms):
    tiled = FTASACPolicy if algorithm is SAC else FTATD3Policy
    critics: dict[str, tuple[type | str, dict[str, Tiling]]] = {
        "FTA": (tiled, {}),
        "FTA on the paper's ramp": (tiled, {"tiling": Tiling(-3, 3)}),
        "ReLU": ("MlpPolicy", {}),
    }
    for name, critic in critics.items():
        scores = [f"{score(algorithm, *critic, seed):.0f}" for seed in range(args.seeds)]
        print(f"{algorithm.__name__} with {name}, return by seed:", *scores, flush=True)
