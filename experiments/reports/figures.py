"""Learning curves: a panel per task, and a row of panels per group of agents."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from . import intervals
from .measures import Row

# Okabe and Ito's
COLOURS = "#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#000000"


def draw(rows: Sequence[Row], groups: Sequence[Sequence[str]], x: str, y: str) -> Figure:
    tasks = list(dict.fromkeys(row.task for row in rows))
    families = list(dict.fromkeys(_family(agent) for group in groups for agent in group))
    groups = [group for group in groups if any(row.agent in group for row in rows)]
    figure = Figure(figsize=(2.8 + 3 * len(tasks), 0.6 + 2.7 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), len(tasks), squeeze=False, sharex="col", sharey="col")
    for group, line in zip(groups, panels, strict=True):
        handles = {}
        for row in (row for row in rows if row.agent in group):
            axes, found = line[tasks.index(row.task)], intervals.mean(row.curve)
            colour = COLOURS[families.index(_family(row.agent)) % len(COLOURS)]
            (handles[row.agent],) = axes.plot(
                row.x, found.value, "--" if row.target else "-", c=colour
            )
            axes.fill_between(row.x, found.low, found.high, color=colour, alpha=0.13, linewidth=0)
        line[0].set_ylabel(y)
        line[-1].legend(handles.values(), handles, loc="center left", bbox_to_anchor=(1, 0.5))
    for task, column in zip(tasks, panels.T, strict=True):
        column[0].set_title(task, parse_math=False)
        column[-1].set_xlabel(x)
        column[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _family(agent: str) -> str:
    return agent.removesuffix("+target")
