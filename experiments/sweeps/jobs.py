"""A job trains one stack of seeds of one set-up, on one core."""

import platform
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import NamedTuple

import torch

from ..agents import dqn, drift
from ..agents.config import DQN
from . import store
from .suites import Setup

PACKAGES = "fta-core", "numpy", "numba", "torch", "gymnasium", "box2d"


class Job(NamedTuple):
    setup: Setup
    seeds: Sequence[int]

    @property
    def cost(self) -> float:
        """A rough guess of the seconds it takes, to order jobs and to weigh their progress."""
        config, width = self.setup.config, self.setup.config.layer.width
        if not isinstance(config, DQN):
            each = len(config.difficulties) * width**2 / 2e8
        elif config.encoder == "convolution":
            each = config.batch * 1e-4 + width * 1.5e-5
        else:
            each = config.batch * (width + 90 * (config.layer.bound is not None)) * 3e-8
        return config.steps * (0.002 + each * len(self.seeds))


def stack_size(setup: Setup) -> int:
    """Seeds per job: fewer where a stack gains little, or where its runs would end far apart."""
    is_wide = setup.config.layer.width > 500
    if isinstance(setup.config, DQN) and setup.config.streak:
        return 1 if is_wide else 3
    return 5 if is_wide else 20


def run(job: Job, advance: Callable[[float], None] = lambda cost: None) -> store.Result:
    """Train, and tell ``advance`` every few seconds how much more of the job's cost is spent."""
    start = told = time.perf_counter()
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
        if isinstance(config, DQN):
            logs = dqn.train(config, job.seeds, progress)[0]
        else:
            logs = drift.train(config, job.seeds, progress)
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
    progress(1, every=0)
    return {
        "task": job.setup.task,
        "agent": job.setup.agent,
        "config": store.describe(config),
        "versions": versions(),
        "seconds": round(time.perf_counter() - start, 1),
        "runs": [{"seed": seed, **log} for seed, log in zip(job.seeds, logs, strict=True)],
    }


def versions() -> dict[str, str]:
    found = {name: d.version for name in PACKAGES for d in metadata.distributions(name=name)}
    return {"python": platform.python_version(), "machine": platform.machine(), **found}
