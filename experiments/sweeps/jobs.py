"""A job trains one stack of seeds of one set-up, on one core."""

import platform
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import NamedTuple

import torch

from ..agents import dqn, drift, forgetting, oml
from ..agents.config import DDPG, DQN, OML, Config, Drift, Forgetting
from . import store
from .suites import Setup

PACKAGES = (
    "fta-core",
    "numpy",
    "numba",
    "torch",
    "gymnasium",
    "box2d",
    "stable-baselines3",
    "mujoco",
)


class Job(NamedTuple):
    setup: Setup
    seeds: Sequence[int]

    @property
    def cost(self) -> float:
        """A rough guess of the seconds it takes, to order jobs and to weigh their progress."""
        config, width = self.setup.config, self.setup.config.layer.width
        if isinstance(config, Forgetting):
            runs = len(forgetting.trials(config)) * config.tuning_seeds + len(self.seeds)
            return runs * config.steps * (2e-3 if config.stream == "permuted" else 4e-4)
        if isinstance(config, OML):
            return (len(config.body_rates) + 1) * (config.streams + config.meta * config.steps) / 20
        if isinstance(config, DDPG):
            return config.steps * 0.004 * len(self.seeds)
        if isinstance(config, Drift):
            each = len(config.difficulties) * width**2 / 2e8
        elif config.encoder == "convolution":
            each = config.batch * 1e-4 + width * 1.5e-5
        else:
            each = config.batch * (width + 90 * (config.layer.bound is not None)) * 3e-8
        return config.steps * (0.002 + each * len(self.seeds))


def stack_size(setup: Setup) -> int:
    """Seeds per job: fewer where a stack gains little, or where its runs would end far apart."""
    if isinstance(setup.config, Forgetting | OML):
        return 100  # each job chooses its settings anew
    if isinstance(setup.config, DDPG) or (isinstance(setup.config, DQN) and setup.config.streak):
        return 1
    return 5 if setup.config.layer.width > 500 else 20


def train(
    config: Config, seeds: Sequence[int], progress: Callable[[float], None] = lambda done: None
) -> list[dict[str, list]]:
    """A log per seed."""
    if isinstance(config, DQN):
        return dqn.train(config, seeds, progress)[0]
    if isinstance(config, DDPG):
        from ..agents import ddpg  # Stable-Baselines3 takes seconds to load

        return [ddpg.train(config, seed, progress) for seed in seeds]
    if isinstance(config, Drift):
        return drift.train(config, seeds, progress)
    if isinstance(config, OML):
        return oml.train(config, seeds, progress)
    return forgetting.train(config, seeds, progress)


def run(job: Job, advance: Callable[[float], None] = lambda cost: None) -> store.Result:
    """Train, and tell ``advance`` every few seconds how much more of the job's cost is spent."""
    start, told = time.process_time(), time.perf_counter()
    before = 0.0

    def progress(done: float, every: float = 2) -> None:
        nonlocal told, before
        if (now := time.perf_counter()) - told >= every:
            advance((done - before) * job.cost)
            told, before = now, done

    config, threads = job.setup.config, torch.get_num_threads()
    torch.set_num_threads(1)  # the order of sums must not depend on the machine's cores
    torch.set_flush_denormal(True)  # the moments of idle weights decay into these slow numbers
    torch.empty(30 << 20, dtype=torch.uint8)  # once it is freed, glibc keeps blocks of this size
    try:
        logs = train(config, job.seeds, progress)
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
    progress(1, every=0)
    return {
        "task": job.setup.task,
        "agent": job.setup.agent,
        "config": store.describe(config),
        "smoke": job.setup.smoke,
        "versions": versions(),
        "seconds": round(time.process_time() - start, 1),
        "runs": [{"seed": seed, **log} for seed, log in zip(job.seeds, logs, strict=True)],
    }


def versions() -> dict[str, str]:
    found = {name: d.version for name in PACKAGES for d in metadata.distributions(name=name)}
    return {"python": platform.python_version(), "machine": platform.machine(), **found}
