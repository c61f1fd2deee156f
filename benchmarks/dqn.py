"""The experiments' DQN-FTA against Stable-Baselines3's DQN with the same network and updates."""

import functools

from .measure import Rows, race

STEPS = 500


def speed() -> Rows:
    """seeds in the stack; µs of one core per CartPole step of one seed"""
    import stable_baselines3
    import torch

    from experiments.agents.config import DQN, Layer
    from experiments.sweeps import jobs
    from experiments.sweeps.suites import Setup
    from fta_adapters.sb3 import FTAExtractor

    torch.set_num_threads(1)
    ours = DQN("CartPole-v1", Layer(bound=20), steps=STEPS, random_steps=0, target_every=1_000)
    peer = stable_baselines3.DQN(
        "MlpPolicy",
        ours.env,
        ours.learning_rate,
        learning_starts=0,
        batch_size=ours.batch,
        train_freq=1,
        target_update_interval=1_000,
        exploration_initial_eps=ours.epsilon,
        exploration_final_eps=ours.epsilon,
        policy_kwargs={
            "features_extractor_class": FTAExtractor,
            "features_extractor_kwargs": {"low": -20, "high": 20},
            "net_arch": [],
        },
        seed=0,
        device="cpu",
    )
    rows = {}
    for seeds in 1, 5, 20, 100:
        job = jobs.Job(Setup("", "", ours), range(seeds))
        times = race(
            {"ours": functools.partial(jobs.run, job), "peer": lambda: peer.learn(STEPS)}, 3
        )
        rows[str(seeds)] = {
            "experiments": times["ours"] / STEPS / seeds,
            "Stable-Baselines3": times["peer"] / STEPS,
        }
    return rows
