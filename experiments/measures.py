"""From stored runs to learning curves and scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from .store import Result

POINTS = 20  # of a curve
SPARSITIES = "instance_sparsity", "overlap_sparsity", "out_of_range"


@dataclass
class Row:
    """An agent on a task. Arrays have a row per seed."""

    task: str
    agent: str
    x: np.ndarray
    curve: np.ndarray
    scores: dict[str, np.ndarray]  # to compare, with intervals
    notes: dict[str, float | str] = field(default_factory=dict)
    target: bool = False  # whether it has a target network


def _table(result: Result, name: str) -> np.ndarray:
    """As many values as every seed has; a value that was not finite is NaN."""
    logs = [run.get(name, [None]) for run in result["runs"]]
    return np.array([log[: min(map(len, logs))] for log in logs], float)


def _last(values: np.ndarray, share: float = 1 / 4) -> np.ndarray:
    return values[..., -max(1, round(share * values.shape[-1])) :].mean(-1)


def _binned(values: np.ndarray) -> np.ndarray:
    parts = np.array_split(values, min(POINTS, values.shape[-1]), axis=-1)
    return np.stack([part.mean(-1) for part in parts], -1)


def _returns(result: Result, returns: np.ndarray, spacing: float) -> Row:
    x = _binned(spacing * np.arange(1, returns.shape[1] + 1))
    scores = {"final return": _last(returns), "area": returns.mean(1)}
    target = bool(result["config"]["target_every"])
    return Row(result["task"], result["agent"], x, _binned(returns), scores, target=target)


def evaluations(results: list[Result]) -> Iterator[Row]:
    for result in results:
        returns = _table(result, "evaluation_return")
        row = _returns(result, returns, result["config"]["evaluate_every"])
        row.notes["steps"] = f"{result['config']['steps']:,}"
        for name in SPARSITIES:
            row.notes[name.replace("_", " ")] = _last(_table(result, name)).mean()
        yield row


def episodes(results: list[Result]) -> Iterator[Row]:
    for result in results:
        returns = _table(result, "episode_return")
        row = _returns(result, returns, 1)
        row.scores["last 500 episodes"] = returns[:, -500:].mean(1)
        row.notes["episodes"] = f"{returns.shape[1]:,}"
        yield row


def streaks(results: list[Result]) -> Iterator[Row]:
    """A run that ends its streak counts as a success from then on; one that never does, is cut."""
    for result in results:
        config, curves, counts, solved = result["config"], [], [], 0
        for run in result["runs"]:
            ends, wins = run.get("episode_end", []), run.get("episode_return", [])
            done = sum(wins[-config["streak"] :]) == config["streak"]
            # Each step takes the outcome of its episode, and any later ones that of the last.
            episode = np.searchsorted(ends[:-1], np.arange(1, config["steps"] + 1))
            curves.append(np.array(wins or [0.0])[episode])
            counts.append(len(wins))
            solved += done
        row = _returns(result, np.array(curves), 1)
        row.scores["episodes"] = np.array(counts, float)
        row.notes = {"solved": f"{solved} of {len(counts)}", "steps": f"{config['steps']:,}"}
        yield row


def best_rates(results: list[Result]) -> Iterator[Row]:
    """For each agent and difficulty, the learning rate with the least final error."""
    found: dict[tuple[str, str], list[Row]] = {}
    for result in results:
        config, x = result["config"], _binned(_table(result, "step")[0])
        errors = _table(result, "error").swapaxes(0, 1)
        for difficulty, error in zip(config["difficulties"], errors, strict=True):
            key = f"difficulty {difficulty}", result["agent"]
            scores = {"final error": _last(error, 1 / 8), "area": error.mean(1)}
            notes = {"best rate": f"{config['learning_rate']:g}", "steps": f"{config['steps']:,}"}
            found.setdefault(key, []).append(Row(*key, x, _binned(error), scores, dict(notes)))
    for rows in found.values():
        yield min(rows, key=lambda r: np.nan_to_num(r.scores["final error"].mean(), nan=np.inf))


Measure = Callable[[list[Result]], Iterator[Row]]
