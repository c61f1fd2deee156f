"""Edges that grow, beside other ways to learn from a stream whose inputs drift."""

import sys
import time
from typing import Any, NamedTuple

import numpy as np

from . import drift_data
from .measure import Rows

STREAMS = {
    "additive": drift_data.additive,
    "additive, no drift": drift_data.still,
    "not additive": drift_data.interacting,
    "weather": drift_data.weather,
    "CO₂": drift_data.carbon,
}
STEPS, WINDOWS, SEEDS = 3000, 30, (1, 2, 3)


class Score(NamedTuple):
    online: float  # the mean squared error of each prediction, made before its step
    past: float  # that on the whole stream, at the end
    microseconds: float  # per step, with the moves of any edges or grid


def run(make: Any, setting: tuple, stream: drift_data.Stream, seed: int) -> Score:
    """Each learner first sees the first window's inputs, so that window's errors are left out."""
    import torch

    (x, y), errors = stream, []
    torch.manual_seed(seed)
    batch = max(1, len(x) // STEPS)
    window = len(x) // WINDOWS // batch * batch
    learner, start = make(x[:window], *setting), time.perf_counter()
    for n in range(0, len(x), batch):
        if n and n % window == 0:
            learner.review(x[n - window : n])
        errors.append((learner.learn(x[n : n + batch], y[n : n + batch]) - y[n : n + batch]) ** 2)
    microseconds = (time.perf_counter() - start) / len(errors) * 1e6
    past = np.mean((learner.predict(x) - y) ** 2)
    return Score(float(np.concatenate(errors)[window:].mean()), float(past), microseconds)


def tables() -> dict[str, Rows]:
    """Each learner keeps its setting with the least online error on seed 0."""
    import torch

    from .drift_learners import LEARNERS

    torch.set_num_threads(1)
    titles = "online, squared error", "on the past, squared error", "a step, µs"
    found: dict[str, Rows] = {title: {label: {} for label in STREAMS} for title in titles}
    for label, stream in STREAMS.items():
        for name, (make, settings) in LEARNERS.items():
            tried = [run(make, setting, stream(0), 0).online for setting in settings]
            best = settings[np.argmin(np.nan_to_num(tried, nan=np.inf))]
            scores = np.mean([run(make, best, stream(seed), seed) for seed in SEEDS], axis=0)
            print(f"{label}, {name}: {best}", file=sys.stderr)
            for title, score in zip(titles, scores, strict=True):
                found[title][label][name] = score
    return found
