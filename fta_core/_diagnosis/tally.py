"""Measure how well a tiling fits its inputs, in bounded memory."""

from dataclasses import replace

import numpy as np

from .._arrays import repeat
from .._backends.numpy import NUMPY
from .._edges import tiling_for
from .._fitting.bounds import fit_range
from .._position import tile_position
from .._spec import Tilings, as_spec
from .._table import EDGES
from .._types import Array
from ..data import Data, Examples, is_stream, to_numpy
from ..data._frames import Columns
from ..data._sample import Sample
from .advice import PRECISION, Evidence, advise
from .census import census
from .report import Report


def diagnose(
    z: Data,
    tiling: Tilings | None = None,
    axis: int = -1,
    *,
    edges: Array | None = None,
    gaps: Array | None = None,
    steps: int | None = None,
) -> Report:
    """Report how data falls on a tiling, and what to change if it fits badly. Print the result.

    Args:
        z: ``(…, d)``. An array, a DataFrame, or an iterable of batches of either.
        tiling: A `Tiling`, a list of them or a `Spec`. With several, an input counts as out of
            range, or as having no gradient, only if that holds for all of them.
        axis: The axis that holds the d features.
        edges: ``(d, k + 1)``, as in `tile_position`, for inputs that are tiled by their position.
            The tiling is then that of the positions, and is `Tiling.of_positions` by default.
        gaps: ``(d,)``, as in `tile_position`.
        steps: How many batches to read. Data that repeats for ever needs it.

    Example:
        >>> import numpy as np
        >>> from fta_core import Tiling, diagnose
        >>> diagnose(np.linspace(0, 10, 1001), Tiling(0, 1)).advice
        'Too narrow: 90% of inputs are out of range. Try low=0.05, high=9.95.'
    """
    tally = Tally(tiling, edges=edges, gaps=gaps)
    tally.add(z, axis, steps)
    return tally.report()


class Tally:
    """`diagnose` for batches that arrive one by one: `add` each, and then ask for the `report`.

    Args:
        tiling: A `Tiling`, a list of them or a `Spec`.
        edges: ``(d, k + 1)``, as in `tile_position`, for inputs that are tiled by their position.
            The tiling is then that of the positions, and is `Tiling.of_positions` by default.
        gaps: ``(d,)``, as in `tile_position`.
        dtype: The name of the type that the inputs had, if they were widened before `add`.

    Example:
        >>> from fta_core import Tally, Tiling
        >>> tally = Tally(Tiling(0, 1))
        >>> tally.add([[0.2], [0.7]])
        >>> tally.add([[0.4], [5.0]])
        >>> tally.report().above
        0.25
    """

    def __init__(
        self,
        tiling: Tilings | None = None,
        *,
        edges: Array | None = None,
        gaps: Array | None = None,
        dtype: str | None = None,
    ) -> None:
        self._edges, self._gaps = (x if x is None else to_numpy(x).copy() for x in (edges, gaps))
        self._spec, self._sample = as_spec(tiling_for(tiling, self._edges)), Sample()
        self._columns, self._dtype = Columns(), dtype
        self._names: list[str] | None = None
        self._examples, self._lowest = 0, 0.0
        self._counts: dict[str, np.ndarray] = {}  # each by feature, or by output

    def add(self, z: Data, axis: int = -1, steps: int | None = None) -> None:
        """Count more inputs.

        Args:
            z: ``(…, d)``. An array, a DataFrame, or an iterable of batches of either.
            axis: The axis that holds the d features.
            steps: How many batches to read. Data that repeats for ever needs it.
        """
        features = self._spec.features
        if self._edges is not None and self._edges.ndim == 2:
            features = len(self._edges)
        if (features or 0) > 1 and _is_vector(z):
            z, axis = to_numpy(z)[None], -1  # a vector can only be one example of these features
        examples = Examples(z, axis, steps, features)
        for rows in examples.matching(self._columns):
            self._names = self._names or examples.names
            if self._dtype not in PRECISION:
                self._dtype = examples.dtype if examples.dtype in PRECISION else rows.dtype.name
            self._spec.out_features(rows.shape[1])  # raises if per-feature bounds do not fit
            for name, count in self._count(rows).items():
                self._counts[name] = self._counts.get(name, 0) + count
            self._sample.add(rows)
            self._examples += len(rows)

    def _count(self, z: np.ndarray) -> dict[str, np.ndarray]:
        table = NUMPY.table(self._spec, z)
        tiled = z if self._edges is None else tile_position(z, self._edges, gaps=self._gaps)
        found = census(repeat(np, tiled, self._spec.copies), table)
        self._lowest = min(self._lowest, float(found["lowest"].min()))

        flat = (found["sloped"] == 0).reshape(*z.shape, -1)
        flat = flat[..., 0] if self._spec.copies == 1 else flat.all(-1)
        if self._edges is None:  # out of range for every tiling
            ends = table.rows[:, [EDGES, -1]].reshape(-1, self._spec.copies, 2)
            low, high = ends[..., 0].min(-1), ends[..., 1].max(-1)
        else:
            low, high = self._edges.astype(z.dtype)[..., [0, -1]].T
        masks = {"nan": np.isnan(tiled), "missing": np.isnan(z), "infinite": np.isinf(z)}
        masks |= {"below": z < low, "above": z > high, "flat": flat}
        if self._edges is not None:  # beyond its edges, an input stays at the end of the tiling
            masks["flat"] = flat | masks["below"] | masks["above"]
        counts = {name: _by_column(mask) for name, mask in masks.items()}
        counts["missing"] -= counts["nan"]
        counts |= {name: found[name].astype(float) for name in ("inside", "active")}
        if self._edges is not None:
            counts["inside"][:: self._spec.tiles] -= counts["below"]
            counts["inside"][self._spec.tiles - 1 :: self._spec.tiles] -= counts["above"]
        return counts

    def report(self) -> Report:
        """The report on all the inputs so far."""
        if not self._counts:
            raise ValueError("the data has no values")
        n, spec, sample, active = self._examples, self._spec, self._sample, self._counts["active"]
        share = {name: counts / n for name, counts in self._counts.items()}
        inside = share["inside"].reshape(-1, spec.copies, spec.tiles)
        extremes, suggested = (float(sample.least.min()), float(sample.most.max())), None
        if extremes[0] <= extremes[1]:
            suggested = fit_range(sample.rows().ravel(), extremes, spec.tiles, 0.99)
        report = Report(
            below=float(share["below"].mean()),
            above=float(share["above"].mean()),
            nan=float(share["nan"].mean()),
            no_gradient=float(share["flat"].mean()),
            occupancy=tuple(inside.mean(0).ravel().tolist()),
            instance_sparsity=float(active.sum() / n),
            overlap_sparsity=float(active @ (active - 1) / (n * (n - 1))) if n > 1 else np.nan,
            outputs=len(active),
            suggested=suggested,
            advice="",
            missing=float(share["missing"].mean()),
            stranded=tuple(np.flatnonzero(share["below"] + share["above"] > 0.5).tolist()),
        )
        dtype, infinite = str(self._dtype), share["infinite"]
        evidence = Evidence(
            spec, self._edges, sample, self._names, n, dtype, infinite, self._lowest, inside
        )
        return replace(report, advice=advise(report, evidence))


def _is_vector(z: Data) -> bool:
    shape = np.shape(z) if isinstance(z, list | tuple) and not is_stream(z) else None
    return len(shape or getattr(z, "shape", ())) == 1


def _by_column(mask: np.ndarray) -> np.ndarray:
    return mask.sum(0, np.int32).astype(int) if mask.any() else np.zeros(mask.shape[1], int)
