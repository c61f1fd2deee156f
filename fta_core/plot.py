"""Pictures of a tiling and of inputs on it. Needs Matplotlib: install ``fta-core[plot]``."""

from collections.abc import Sequence
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ._activation import fta, ta
from ._ranges.diagnose import diagnose
from ._tiling import Tiling
from .data import Data, examples

MAX_PANELS = 32


def tiles(tiling: Tiling, etas: Sequence[float] | None = None, feature: int = 0) -> Figure:
    """A panel per tile, with TA and with FTA at each η: by default the tiling's, and half of it.

    ``feature`` picks the bounds of a per-feature tiling.
    """
    if tiling.tiles > MAX_PANELS:
        raise ValueError(f"at most {MAX_PANELS} tiles get a panel each, got {tiling.tiles}")
    t = _of_feature(tiling, feature)
    etas = np.unique(np.multiply(t.eta, [0.5, 1]) if etas is None else etas).tolist()
    margin = 1.2 * np.max([t.delta, *etas])
    z = np.linspace(t.edges[0] - margin, t.edges[-1] + margin, 4001)
    curves = {f"FTA, η = {eta:.3g}": fta(z, replace(t, eta=eta), flatten=False) for eta in etas}

    size = (7, 1.2 + 0.8 * t.tiles)
    figure = plt.figure(figsize=size, layout="constrained")
    panels = figure.subplots(t.tiles, sharex=True, sharey=True, squeeze=False)[:, 0]
    for j, (panel, hard) in enumerate(zip(panels, ta(z, t, flatten=False).T, strict=True)):
        panel.fill_between(z, hard, color="0.85", linewidth=0, label="TA")
        for n, (label, values) in enumerate(curves.items()):
            panel.plot(z, values[:, j], ("-", "--", ":")[n % 3], label=label)
        panel.set_ylabel(f"tile {j}")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("z")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def histogram(z: Data, tiling: Tiling, feature: int | None = None, axis: int = -1) -> Figure:
    """The share of inputs in each tile and on each side of the range, for one feature or all."""
    if feature is not None:
        z = (rows[:, [feature]] for rows in examples(z, axis))
        tiling, axis = _of_feature(tiling, feature), -1
    report, k = diagnose(z, tiling, axis), tiling.tiles
    figure = plt.figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    axes.bar(np.arange(k) + 0.5, report.occupancy, 0.9)
    gap = max(1.5, k / 10)
    sides = [-gap, k + gap]
    axes.bar(sides, [report.below, report.above], 0.6 * gap, color="C3")
    marks = np.unique(np.linspace(0, k, 5).round().astype(int))
    names = [f"{x:.3g}" for x in (marks if tiling.features else tiling.edges[marks])]
    axes.set_xticks([sides[0], *marks, sides[1]], ["below", *names, "above"])
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set(xlabel="tile" if tiling.features else "z", ylabel="share of inputs")
    axes.set_title(report.advice, fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _of_feature(t: Tiling, feature: int) -> Tiling:
    if t.features is None:
        return t
    low, high, eta = np.array([t.low, t.high, t.eta])[:, feature]
    return Tiling(low, high, t.tiles, eta, t.ramp)
