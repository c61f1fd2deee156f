"""From stored runs to learning curves and scores."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..sweeps.store import Result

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
    config = result["config"]
    target = bool(config["target_every"]) if "target_every" in config else config["target_rate"] < 1
    return Row(result["task"], result["agent"], x, _binned(returns), scores, target=target)


def evaluations(results: list[Result]) -> Iterator[Row]:
    for result in results:
        returns = _table(result, "evaluation_return")
        row = _returns(result, returns, result["config"]["evaluate_every"] or 1)
        row.notes["steps"] = f"{result['config']['steps']:,}"
        for name in SPARSITIES if "encoder" in result["config"] else ():  # only DQN measures them
            row.notes[name.replace("_", " ")] = _last(_table(result, name)).mean()
        yield row


def episodes(results: list[Result]) -> Iterator[Row]:
    """Up to the last episode that every run has played."""
    tables = [_table(result, "episode_return") for result in results]
    horizon = min(returns.shape[1] for returns in tables)
    for result, returns in zip(results, tables, strict=True):
        row = _returns(result, returns[:, :horizon], 1)
        if horizon >= 6_000:  # where the published figure is read
            row.scores["episodes 5,501 to 6,000"] = returns[:, 5_500:6_000].mean(1)
        row.notes["episodes"] = f"{horizon if np.isfinite(row.curve).all() else 0:,}"
        yield row


def streaks(results: list[Result]) -> Iterator[Row]:
    """Up to the last episode that every unsolved run has played. Solved runs go on succeeding."""
    logs = [
        [_wins(run, result["config"]["streak"]) for run in result["runs"]] for result in results
    ]
    every = [log for runs in logs for log in runs]
    longest = max(len(wins) for wins, _ in every)
    cap = min((len(wins) for wins, solved in every if not solved), default=longest)
    for result, runs in zip(results, logs, strict=True):
        row = _returns(result, np.array([(wins + [1] * cap)[:cap] for wins, _ in runs]), 1)
        used = [len(wins) if solved and len(wins) <= cap else None for wins, solved in runs]
        row.scores = {"episodes, capped": np.array([n or cap for n in used]), **row.scores}
        row.notes["each run"] = "; ".join(f"{n:,}" if n else f"over {cap:,}" for n in used)
        yield row


def _wins(run: Result, streak: int | None) -> tuple[list[float], bool]:
    """A run's returns, and whether they end in the streak."""
    wins = run.get("episode_return", [0])
    return wins, streak is not None and sum(wins[-streak:]) == streak


def forgetting(results: list[Result]) -> Iterator[Row]:
    for result in results:
        accuracy = _table(result, "accuracy")  # by seed, check and task
        checks, tasks = accuracy.shape[1:]
        # The last task has had nothing after it. A task's best is from when it begins.
        starts = range(0, checks, checks // tasks)[:-1]
        drops = [accuracy[:, at:, n].max(1) - accuracy[:, -1, n] for n, at in enumerate(starts)]
        scores = {"final accuracy": accuracy[:, -1].mean(1), "drop": np.mean(drops, 0)}
        x = np.arange(1, checks + 1) * tasks / checks
        yield Row(result["task"], result["agent"], x, accuracy.mean(2), scores, _tuning(result))


def _tuning(result: Result) -> dict[str, float | str]:
    """What a forgetting agent costs, and what it chose. Format 1 has only the rate."""
    config = result["config"]
    chosen, tuned = functools.partial(_chosen, result), config["tuned"]
    return {
        "parameters": float(_table(result, "parameters").mean()),
        "µs per step": float(np.median(_table(result, "microseconds"))),
        "rate": chosen("learning_rate", config["rates"]),
        "own setting": f"{tuned} {chosen('tuned_value', config['values'])}" if tuned else "",
    }


def _chosen(result: Result, name: str, tried: list[float]) -> str:
    found = ", ".join(sorted({f"{run[name][0]:g}" for run in result["runs"]}))
    return f"{found}, of {len(tried)} from {min(tried):g} to {max(tried):g}"


def waves(results: list[Result]) -> Iterator[Row]:
    for result in results:
        errors, config = _table(result, "error"), result["config"]
        notes: dict[str, float | str] = {
            "parameters": float(_table(result, "parameters").mean()),
            "seconds of meta-learning": round(float(_table(result, "meta_seconds").mean()), 1),
            "head's rate": _chosen(result, "learning_rate", config["rates"]),
            "representation's rate": _chosen(result, "tuned_value", config["body_rates"]),
        }
        x, scores = np.arange(1, errors.shape[1] + 1), {"error at the end": errors[:, -1]}
        yield Row(result["task"], result["agent"], x, errors, scores, notes)


def best_rates(results: list[Result]) -> Iterator[Row]:
    """For each agent and difficulty, the learning rate with the least final error."""
    found: dict[tuple[str, str], dict[float, Row]] = {}
    for result in results:
        config, x = result["config"], _binned(_table(result, "step")[0])
        errors = _table(result, "error").swapaxes(0, 1)
        for difficulty, error in zip(config["difficulties"], errors, strict=True):
            key = f"difficulty {difficulty}", result["agent"]
            scores = {"final error": _last(error, 1 / 8), "area": error.mean(1)}
            row = Row(*key, x, _binned(error), scores, {"steps": f"{config['steps']:,}"})
            found.setdefault(key, {})[config["learning_rate"]] = row
    for rows in found.values():
        final = {rate: row.scores["final error"].mean() for rate, row in rows.items()}
        best = min(rows, key=lambda rate: np.nan_to_num(final[rate], nan=np.inf))
        tried = f"{len(rows)}, from {min(rows):g} to {max(rows):g}"
        rows[best].notes |= {"best rate": f"{best:g}", "rates tried": tried}
        yield rows[best]


Measure = Callable[[list[Result]], Iterator[Row]]
