"""``report.md`` and figures, from a folder of results."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..sweeps import store
from . import figures, intervals
from .measures import Row
from .views import VIEWS

INTRODUCTION = """# Results

Written by `python -m experiments report`. Curves are dashed where there is a target network.

Bands and brackets are 95% intervals over seeds: Student's t for a mean, and Welch's for a
difference, which is bold if it excludes 0. Nothing corrects for the number of comparisons, so
one in 20 may be bold by chance.

"Final" is the mean over the last quarter of a run, or the last eighth in drift. "Area" is the area
under the curve, divided by its length.
"""
SMOKE = "These are smoke runs, too short to show anything but that they run. They get no intervals."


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
    is_smoke = any(result["smoke"] for result in results)
    pictures: list[str] = []
    shown: set[str] = set()
    for number, group in enumerate(groups, 1):
        if {row.agent for row in rows}.intersection(group) - shown:  # it has something new
            name = f"{suite}.png" if not pictures else f"{suite}-{number}.png"
            figures.draw(rows, group, view.x, view.y, not is_smoke).savefig(folder / name, dpi=130)
            pictures.append(f"[![Learning curves of {suite}]({name})]({name})")
            shown.update(group)
    minutes = sum(result["seconds"] for result in results) / 60
    versions = sorted({" ".join(item) for result in results for item in result["versions"]})
    parts = [
        f"## {suite}",
        *pictures,
        f"The runs took {minutes:,.0f} minutes of one core, with {', '.join(versions)}.",
        SMOKE if is_smoke else "",
        view.remark,
        *(
            f"{result['agent']} diverged on `{result['task']}` with seed {run['seed']}; it is kept."
            for result in results
            for run in result["runs"]
            if "diverged_by" in run
        ),
        _markdown([_scores(row, is_smoke) for row in rows]),
        _markdown([line for pair in pairs for line in _differences(rows, pair, is_smoke)]),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _scores(row: Row, is_smoke: bool) -> dict[str, str]:
    scores = {name: _estimate(intervals.mean(x), is_smoke) for name, x in row.scores.items()}
    notes = {name: x if isinstance(x, str) else _number(x) for name, x in row.notes.items()}
    names = {"task": f"`{row.task}`", "agent": row.agent, "seeds": str(len(row.curve))}
    return names | scores | notes


def _differences(rows: Sequence[Row], pair: str, is_smoke: bool) -> Iterator[dict[str, str]]:
    """Compare each two rows whose names differ only in this pair."""
    first, second = pair.split(" − ")
    named = {(*row.task.split(", "), row.agent): row for row in rows}
    for names, row in named.items():
        other = named.get(tuple(second if name == first else name for name in names))
        if first in names and other:
            line = {"difference": pair, "for": f"`{', '.join(n for n in names if n != first)}`"}
            for name, values in row.scores.items():
                found = intervals.difference(values, other.scores[name])
                bold = "**" if not is_smoke and (found.low > 0 or found.high < 0) else ""
                line[name] = bold + _estimate(found, is_smoke) + bold
            yield line


def _estimate(found: intervals.Estimate, is_smoke: bool) -> str:
    value, low, high = (_number(float(x)) for x in found)
    return f"{value} [{low}, {high}]" if low and not is_smoke else value


def _number(x: float) -> str:
    text = f"{x:,.0f}" if abs(x) >= 10 else np.format_float_positional(x, 2, True, False, "-")
    return "" if np.isnan(x) else text.replace("-", "−")


def _markdown(lines: Sequence[dict[str, str]]) -> str:
    cells = [list(lines[0]), ["---"] * len(lines[0]), *map(dict.values, lines)] if lines else []
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
