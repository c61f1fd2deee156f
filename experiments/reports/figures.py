"""Learning curves: a figure per group of agents, with a panel per task."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from . import intervals
from .measures import Row

# Mostly Okabe and Ito's. Agents with FTA take the warm ones in turn, and all others the cool ones.
WARM = "#d55e00", "#e69f00", "#7f2704", "#cc79a7"
COOL = "#0072b2", "#009e73", "#000000", "#56b4e9", "#999999", "#5e3c99"
MARKERS = "", "o", "s", "^"  # for each time that the colours come round
COLUMNS = 2  # of panels, so that they can be read on a phone
LINE = 30  # characters of a label


def draw(rows: Sequence[Row], agents: Sequence[str], x: str, y: str, bands: bool = True) -> Figure:
    """The figure grows to hold its legend, however long the agents' names are."""
    rows = [row for row in rows if row.agent in agents]
    tasks = list(dict.fromkeys(row.task for row in rows))
    agents = [agent for agent in agents if any(row.agent == agent for row in rows)]
    labels = {name: textwrap.wrap(name, LINE) for name in [*tasks, *agents]}
    columns, lines = min(COLUMNS, len(tasks)), math.ceil(len(tasks) / COLUMNS)
    of_legend, of_title = (max(len(labels[name]) for name in names) for names in (agents, tasks))
    height = 0.3 + 0.22 * (of_legend + 0.2) * math.ceil(len(agents) / 2)
    figure = Figure(figsize=(7.2, height + (2.7 + 0.2 * of_title) * lines), layout="constrained")
    panels = {task: figure.add_subplot(lines, columns, n) for n, task in enumerate(tasks, 1)}

    styles, handles = _styles(agents), {}
    for row in rows:
        axes, found, style = panels[row.task], intervals.mean(row.curve), styles[_family(row.agent)]
        (handles[row.agent],) = axes.plot(
            row.x, found.value, ls="--" if row.target else "-", **style
        )
        if bands:
            axes.fill_between(row.x, found.low, found.high, color=style["c"], alpha=0.13, lw=0)
    for n, (task, axes) in enumerate(panels.items()):
        axes.set_title("\n".join(labels[task]), parse_math=False)
        axes.set(xlabel=x, ylabel="" if n % columns else y)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    names = ["\n".join(labels[agent]) for agent in agents]
    legend = figure.legend([handles[a] for a in agents], names, loc="outside upper center", ncols=2)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _styles(agents: Sequence[str]) -> dict[str, dict[str, Any]]:
    families, styles = list(dict.fromkeys(map(_family, agents))), {}
    for has_fta, colours in (True, WARM), (False, COOL):
        for n, family in enumerate(f for f in families if ("FTA" in f.split()[0]) == has_fta):
            turn, place = divmod(n, len(colours))
            styles[family] = {"c": colours[place], "marker": MARKERS[turn % len(MARKERS)]}
    return styles


def _family(agent: str) -> str:
    return agent.removesuffix("+target")
