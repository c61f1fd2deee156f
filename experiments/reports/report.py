"""``report.md`` and a figure per suite, from a folder of results."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..agents.auxiliary import TASKS
from ..sweeps import store
from . import figures, intervals, measures
from .measures import Row

INTRODUCTION = """# Results

Written by `python -m experiments report`. Curves are dashed where there is a target network.

Bands and brackets are 95% intervals over seeds: Student's t for a mean, and Welch's for a
difference, which is bold if it excludes 0. Nothing corrects for the number of comparisons, so
one in 20 may be bold by chance.

"Final" is the mean over the last quarter of a run, or the last eighth in drift. "Area" is the area
under the curve, divided by its length.
"""


class View(NamedTuple):
    measure: measures.Measure
    x: str
    y: str
    groups: Sequence[str]  # the agents of each row of panels
    pairs: Sequence[str]  # agents, or tasks, to subtract
    remark: str = ""


VIEWS = {
    "control": View(
        measures.evaluations,
        "steps",
        "evaluation return",
        [
            "DQN DQN+target DQN-Large DQN-Large+target DQN-FTA DQN-FTA+target",
            "DQN-FTA DQN-FTA-1 LN-ReLU LN-FTA-3 LN-FTA-3-continuous",
        ],
        [
            "DQN-FTA − DQN",
            "DQN-FTA − DQN-Large",
            "DQN-FTA+target − DQN+target",
            "DQN-FTA+target − DQN-Large+target",
            "DQN-FTA − DQN-FTA+target",
            "DQN − DQN+target",
            "DQN-FTA-1 − DQN-FTA",
            "DQN-FTA-1 − DQN-Large",
            "DQN-FTA − LN-ReLU",
            "LN-FTA-3 − LN-ReLU",
            "LN-FTA-3 − DQN-FTA-1",
            "LN-FTA-3-continuous − LN-FTA-3",
        ],
        "Sparsities count outputs, and out of range is a share; all are final.",
    ),
    "bounds": View(
        measures.evaluations,
        "steps",
        "evaluation return",
        ["FTA-0.1 FTA-1 FTA-10 FTA-100"],
        ["FTA-1 − FTA-0.1", "FTA-1 − FTA-10", "FTA-1 − FTA-100", "continuous ramp − paper ramp"],
    ),
    "taxi": View(measures.episodes, "episodes", "training return", ["ReLU FTA"], ["FTA − ReLU"]),
    "maze": View(
        measures.streaks,
        "episodes",
        "training return",
        ["ReLU ReLU-640 FTA"],
        ["FTA − ReLU", "FTA − ReLU-640", *(f"{task} − none" for task in TASKS)],
        "A run is solved at 100 successes in a row, and counts as succeeding from then on. A "
        "run that reached the cap counts as the cap, so a mean that has one is too low.",
    ),
    "drift": View(
        measures.best_rates,
        "updates",
        "squared error",
        ["ReLU-50 ReLU-200 FTA"],
        ["FTA − ReLU-50", "FTA − ReLU-200", "difficulty 0.98 − difficulty 0"],
        "Each row has the learning rate with the least final error on these same seeds.",
    ),
    "forgetting": View(
        measures.forgetting,
        "tasks seen",
        "accuracy over all tasks",
        ["ReLU ReLU-1280 LN-ReLU Elephant-1280 FTA FTA-SparseAdam"],
        [
            *(f"FTA − {other}" for other in ("ReLU", "ReLU-1280", "LN-ReLU", "Elephant-1280")),
            "FTA-SparseAdam − FTA",
        ],
        "Each agent's rate was chosen on other seeds. The drop is from a task's best accuracy to "
        "its last, averaged over all tasks but the last.",
    ),
}


def write(folder: Path) -> Path:
    found = {suite: list(store.load(folder / suite).values()) for suite in VIEWS}
    if not any(found.values()):
        raise ValueError(f"there are no results in {folder}: give the --out folder of a run")
    rows = {suite: _rows(folder, suite, results) for suite, results in found.items() if results}
    sections = [_section(folder, suite, found[suite], rows[suite]) for suite in rows]
    path = folder / "report.md"
    path.write_text("\n".join([INTRODUCTION, *sections]), "utf-8")
    return path


def _rows(folder: Path, suite: str, results: list[store.Result]) -> list[Row]:
    view, where = VIEWS[suite], folder / suite
    known = list(dict.fromkeys(" ".join(view.groups).split()))
    for result in results:
        if _family(result["agent"]) not in known:
            raise ValueError(
                f"{where} has results of {result['agent']} on {result['task']}, which is no agent "
                f"of {suite}: move them to their own suite's folder"
            )
    try:
        rows = list(view.measure(results))
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{where} has results that {suite} does not make: {error!r}") from error
    return sorted(rows, key=lambda row: (row.task, known.index(_family(row.agent)), row.agent))


def _family(agent: str) -> str:
    """The name without what `--set` adds."""
    return agent.partition(" ")[0]


def _section(folder: Path, suite: str, results: list[store.Result], rows: list[Row]) -> str:
    view, changed = VIEWS[suite], sorted({row.agent for row in rows if " " in row.agent})
    groups = [group.split() for group in view.groups]
    groups = [group + [agent for agent in changed if _family(agent) in group] for group in groups]
    pairs = [*view.pairs, *(f"{agent} − {_family(agent)}" for agent in changed)]
    for change in dict.fromkeys(agent.partition(" ")[2] for agent in changed):
        pairs += [pair.replace(" − ", f" {change} − ") + f" {change}" for pair in view.pairs]
    figures.draw(rows, groups, view.x, view.y).savefig(folder / f"{suite}.png", dpi=100)
    minutes = sum(result["seconds"] for result in results) / 60
    versions = sorted({" ".join(item) for result in results for item in result["versions"]})
    parts = [
        f"## {suite}",
        f"![Learning curves of {suite}]({suite}.png)",
        f"The runs took {minutes:,.0f} minutes of one core, with {', '.join(versions)}.",
        view.remark,
        *(
            f"{result['agent']} diverged on `{result['task']}` with seed {run['seed']}; it is kept."
            for result in results
            for run in result["runs"]
            if "diverged_by" in run
        ),
        _markdown([_scores(row) for row in rows]),
        _markdown([line for pair in pairs for line in _differences(rows, pair)]),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _scores(row: Row) -> dict[str, str]:
    scores = {name: _estimate(intervals.mean(values)) for name, values in row.scores.items()}
    notes = {name: x if isinstance(x, str) else _number(x) for name, x in row.notes.items()}
    names = {"task": f"`{row.task}`", "agent": row.agent, "seeds": str(len(row.curve))}
    return names | scores | notes


def _differences(rows: Sequence[Row], pair: str) -> Iterator[dict[str, str]]:
    """Compare each two rows whose names differ only in this pair."""
    first, second = pair.split(" − ")
    named = {(*row.task.split(", "), row.agent): row for row in rows}
    for names, row in named.items():
        other = named.get(tuple(second if name == first else name for name in names))
        if first in names and other:
            line = {"difference": pair, "for": f"`{', '.join(n for n in names if n != first)}`"}
            for name, values in row.scores.items():
                found = intervals.difference(values, other.scores[name])
                bold = "**" if found.low > 0 or found.high < 0 else ""
                line[name] = bold + _estimate(found) + bold
            yield line


def _estimate(found: intervals.Estimate) -> str:
    value, low, high = (_number(float(x)) for x in found)
    return f"{value} [{low}, {high}]" if low else value


def _number(x: float) -> str:
    text = f"{x:,.0f}" if abs(x) >= 10 else np.format_float_positional(x, 2, True, False, "-")
    return "" if np.isnan(x) else text.replace("-", "−")


def _markdown(lines: Sequence[dict[str, str]]) -> str:
    cells = [list(lines[0]), ["---"] * len(lines[0]), *map(dict.values, lines)] if lines else []
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
