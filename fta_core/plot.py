"""Pictures of tiles, inputs and learned curves. Needs Matplotlib: install ``fta-core[plot]``."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ._activation import fta, ta
from ._diagnosis.tally import diagnose
from ._edges import tiling_for
from ._position import tile_position
from ._spec import Tilings, as_spec
from ._tiling import Tiling
from ._types import Array
from .data import Data, column_names, examples, to_numpy

__all__ = ["curves", "histogram", "tiles"]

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
        >>> import matplotlib.pyplot as plt
        >>> from fta_core import Tiling
        >>> from fta_core.plot import tiles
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
        >>> import matplotlib.pyplot as plt
        >>> from fta_core import Tiling
        >>> from fta_core.plot import histogram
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


def curves(
    layer: Any,
    names: Sequence[str] | Data | None = None,
    features: Sequence[int | str] | str | None = None,
    *,
    tiling: Tilings | None = None,
    edges: Array | None = None,
) -> Figure:
    """Draw the curve that a fused layer has learned for each feature, in that feature's own units.

    Before any activation, the layer's output is its bias plus one point from each curve. Ticks mark
    the edges, and a dotted line shows what a missing value adds, which is 0.

    Args:
        layer: An FTADense or FTALinear; or a weight ``(d·k, out)``, with ``tiling`` or ``edges``.
        names: Those of the d features, or a DataFrame that has them as its columns.
        features: The names or numbers of at most 32 features to draw. The default is all.
        tiling: For a weight, as in `fta_core.fta_linear`.
        edges: For a weight, ``(d, k + 1)``, as in `fta_core.tile_position`.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> import numpy as np
        >>> from fta_core import Tiling
        >>> from fta_core.plot import curves
        >>> figure = curves(np.ones((8, 1)), ["age", "height"], tiling=Tiling(0, 200, tiles=4))
        >>> [axes.get_xlabel() for axes in figure.axes]
        ['age', 'height']
        >>> plt.close(figure)
    """
    weight, edges, gaps, spec = _parts_of(layer, tiling, edges)
    rows = weight.reshape(-1, spec.copies * spec.tiles, weight.shape[-1])  # by feature
    names = [f"feature {i}" for i in range(len(rows))] if names is None else names
    names = [str(name) for name in column_names(names) or names]
    if len(names) != len(rows):
        raise ValueError(f"there are {len(names)} names for {len(rows)} features")
    chosen = range(len(rows)) if features is None else features
    chosen = [chosen] if isinstance(chosen, str) else chosen
    if not 1 <= len(chosen) <= MAX_PANELS:
        raise ValueError(f"choose 1 to {MAX_PANELS} features with features=, got {len(chosen)}")
    if unknown := [x for x in chosen if isinstance(x, str) and x not in names]:
        raise ValueError(f"no feature is named {unknown[0]!r}")

    across = min(len(chosen), 3)
    down = math.ceil(len(chosen) / across)
    figure = plt.figure(figsize=(1 + 2.6 * across, 2.4 * down), layout="constrained")
    for place, feature in enumerate(chosen, 1):
        i = names.index(feature) if isinstance(feature, str) else feature
        tilings = [t.of_feature(i) for t in spec.tilings]
        marks = np.unique([t.edges for t in tilings]) if edges is None else edges[i]
        z = np.interp(np.linspace(1, len(marks), 16 * len(marks)), range(1, len(marks) + 1), marks)
        tiled = z if edges is None else tile_position(z, marks)
        axes = figure.add_subplot(down, across, place, sharey=figure.axes[0] if place > 1 else None)
        lines = axes.plot(z, fta(tiled[:, None], tilings) @ rows[i])
        axes.plot(marks, 0 * marks, "|", color="0.6", transform=axes.get_xaxis_transform())
        if gaps is not None and gaps[i] > 0:
            axes.axhline(0, color="0.6", linestyle=":")
        axes.set_xlabel(names[i], parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("adds to the output", fontsize="medium")
    if 1 < len(lines) <= 10:  # as many as there are colours
        labels = [f"output {n}" for n in range(len(lines))]
        figure.legend(lines, labels, loc="outside upper center", ncols=min(len(lines), 5))
    return figure


def _parts_of(layer: Any, tiling: Tilings | None, edges: Array | None) -> tuple[Any, ...]:
    """The weight, the edges and the gaps in NumPy, and the spec."""
    weight, gaps = layer, None
    if hasattr(layer, "position_tiling"):
        weight = getattr(layer, "kernel", getattr(layer, "weight", None))
        tiling, edges, gaps = layer.spec or layer.position_tiling, layer.edges, layer.gaps
    if weight is None or callable(weight):
        raise TypeError(
            f"only a built FTADense or FTALinear has curves, got {type(layer).__name__}"
        )
    weight = to_numpy(weight)
    edges, gaps = (x if x is None else to_numpy(x) for x in (edges, gaps))
    spec = as_spec(tiling_for(tiling, edges))
    features = spec.features if edges is None else len(edges)
    tiles = spec.copies * spec.tiles
    if weight.ndim != 2 or len(weight) != tiles * (features or len(weight) // tiles):
        raise ValueError(f"the weight must have {tiles} rows per feature, got shape {weight.shape}")
    if edges is not None:
        tile_position(edges[:, 0], edges, impl="reference")  # raises if they were never fitted
    return weight, edges, gaps, spec


def _of_feature(
    tiling: Tiling | None, edges: Array | None, feature: int
) -> tuple[Tiling, np.ndarray | None]:
    """One feature's tiling, and its edges if there are any."""
    edges = None if edges is None else to_numpy(edges)
    (t,) = as_spec(tiling_for(tiling, edges)).tilings
    return t.of_feature(feature), edges[feature] if edges is not None and edges.ndim > 1 else edges
