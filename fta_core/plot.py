"""Pictures of a tiling and of inputs on it. Needs Matplotlib: install ``fta-core[plot]``."""

from collections.abc import Sequence
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ._activation import fta, ta
from ._diagnosis.tally import diagnose
from ._edges import tiling_for
from ._position import tile_position
from ._spec import as_spec
from ._tiling import Tiling
from ._types import Array
from .data import Data, examples, to_numpy

__all__ = ["histogram", "tiles"]

MAX_PANELS = 32


def tiles(
    tiling: Tiling | None = None,
    etas: Sequence[float] | None = None,
    feature: int = 0,
    *,
    edges: Array | None = None,
) -> Figure:
    """Draw a panel for each tile, with TA and with FTA at each η.

    Args:
        tiling: The `Tiling` to draw, with at most 32 tiles. It may be left out if there are edges.
        etas: The values of η to draw. By default they are the tiling's own and half of it.
        feature: Whose bounds or edges to draw, if each feature has its own.
        edges: ``(d, k + 1)``, as in `fta_core.tile_position`. With them, η is measured in tiles.

    Example:
        >>> figure = tiles(Tiling(0, 1, tiles=4), etas=[0.1])
        >>> len(figure.axes)
        4
        >>> plt.close(figure)
    """
    t, row = _of_feature(tiling, edges, feature)
    if t.tiles > MAX_PANELS:
        raise ValueError(f"at most {MAX_PANELS} tiles get a panel each, got {t.tiles}")
    etas = np.unique(np.multiply(t.eta, [0.5, 1]) if etas is None else etas).tolist()
    if row is None:
        margin = 1.2 * np.max([t.delta, *etas])
        z = tiled = np.linspace(t.edges[0] - margin, t.edges[-1] + margin, 4001)
    else:  # as many points in each tile, however narrow, and a margin at each end
        margin = (row[-1] - row[0]) / 10
        corners = np.r_[row[0] - margin, row, row[-1] + margin]
        z = np.interp(np.linspace(0, len(corners) - 1, 4001), range(len(corners)), corners)
        tiled = tile_position(z, row)
    curves = {f"FTA, η = {x:.3g}": fta(tiled, replace(t, eta=x), flatten=False) for x in etas}

    size = (7, 1.2 + 0.8 * t.tiles)
    figure = plt.figure(figsize=size, layout="constrained")
    panels = figure.subplots(t.tiles, sharex=True, sharey=True, squeeze=False)[:, 0]
    for j, (panel, hard) in enumerate(zip(panels, ta(tiled, t, flatten=False).T, strict=True)):
        panel.fill_between(z, hard, color="0.85", linewidth=0, label="TA")
        for n, (label, values) in enumerate(curves.items()):
            panel.plot(z, values[:, j], ("-", "--", ":")[n % 3], label=label)
        panel.set_ylabel(f"tile {j}")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("z")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def histogram(
    z: Data,
    tiling: Tiling | None = None,
    feature: int | None = None,
    axis: int = -1,
    *,
    edges: Array | None = None,
    gaps: Array | None = None,
) -> Figure:
    """Draw the share of the inputs in each tile, and on each side of the range.

    Args:
        z: ``(…, d)``. An array, a DataFrame, or an iterable of batches of either.
        tiling: A `Tiling`. It may be left out if there are edges.
        feature: The one feature to draw. By default all are pooled.
        axis: The axis that holds the d features.
        edges: ``(d, k + 1)``, as in `fta_core.tile_position`.
        gaps: ``(d,)``, as in `fta_core.tile_position`.

    Example:
        >>> figure = histogram([[0.1], [0.2], [0.7], [5.0]], Tiling(0, 1, tiles=2))
        >>> [float(bar.get_height()) for bar in figure.axes[0].patches]  # tiles, below, above
        [0.5, 0.25, 0.0, 0.25]
        >>> plt.close(figure)
    """
    if feature is not None:
        z, axis = (rows[:, [feature]] for rows in examples(z, axis)), -1
        tiling, edges = _of_feature(tiling, edges, feature)
        gaps = None if gaps is None else to_numpy(gaps)[[feature]]
    report = diagnose(z, tiling, axis, edges=edges, gaps=gaps)
    k = len(report.occupancy)
    places = tiling.edges if edges is None and tiling else to_numpy(edges).squeeze()
    is_shared = places.ndim == 1  # otherwise the tiles are numbered
    figure = plt.figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    axes.bar(np.arange(k) + 0.5, report.occupancy, 0.9)
    gap = max(1.5, k / 10)
    sides = [-gap, k + gap]
    axes.bar(sides, [report.below, report.above], 0.6 * gap, color="C3")
    marks = np.unique(np.linspace(0, k, 5).round().astype(int))
    names = [f"{x:.3g}" for x in (places[marks] if is_shared else marks)]
    axes.set_xticks([sides[0], *marks, sides[1]], ["below", *names, "above"])
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set(xlabel="z" if is_shared else "tile", ylabel="share of inputs")
    axes.set_title(report.advice, fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _of_feature(
    tiling: Tiling | None, edges: Array | None, feature: int
) -> tuple[Tiling, np.ndarray | None]:
    """One feature's tiling, and its edges if there are any."""
    edges = None if edges is None else to_numpy(edges)
    (t,) = as_spec(tiling_for(tiling, edges)).tilings
    if t.features is not None:
        low, high, eta = np.array([t.low, t.high, t.eta])[:, feature]
        t = Tiling(low, high, t.tiles, eta, t.ramp)
    return t, edges[feature] if edges is not None and edges.ndim > 1 else edges
