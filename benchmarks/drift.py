"""Edges that grow, beside other ways to learn from a stream whose inputs drift."""

import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import drift_data
from .measure import Rows, race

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


def run(make: Any, setting: tuple, stream: drift_data.Stream, seed: int) -> Score:
    """Each learner first sees the first window's inputs, so that window's errors are left out."""
    import torch

    (x, y), errors = stream, []
    torch.manual_seed(seed)
    batch = max(1, len(x) // STEPS)
    window = len(x) // WINDOWS // batch * batch
    learner = make(x[:window], *setting)
    for n in range(0, len(x), batch):
        if n and n % window == 0:
            learner.review(x[n - window : n])
        errors.append((learner.learn(x[n : n + batch], y[n : n + batch]) - y[n : n + batch]) ** 2)
    past = np.mean((learner.predict(x) - y) ** 2)
    return Score(float(np.concatenate(errors)[window:].mean()), float(past))


def errors() -> dict[str, Rows]:
    """Each learner keeps its setting with the least online error on seed 0."""
    import torch

    from .drift_learners import LEARNERS

    torch.set_num_threads(1)
    titles = "online, squared error", "on the past, squared error"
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


def speed() -> Rows:
    """a step of 8 examples on the additive stream, with its share of moving edges or grids, µs"""
    import torch

    from .drift_learners import LEARNERS

    torch.set_num_threads(1)
    stream, rows = drift_data.additive(0), {}
    for label, place in ("the smaller model", 4), ("the larger model", 5):
        steps = {n: partial(run, make, x[place], stream, 0) for n, (make, x) in LEARNERS.items()}
        rows[label] = {name: time / STEPS for name, time in race(steps, rounds=3).items()}
    return rows
