"""Measure how well a tiling fits its inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _reference
from ._arrays import repeat
from ._backends.generic import by_row
from ._backends.numpy import NUMPY
from ._samples import bounds, sample
from ._sparse import windows
from ._table import Tilings, listed, specify

ACTIVE = 1e-5  # the least |output| that counts as active
OUTSIDE = 0.05  # the share of inputs out of range that draws advice
CROWDED = 0.25  # so does 90% of the inputs lying in this share of the tiles, or in two


@dataclass(frozen=True)
class Report:
    """What `diagnose` found. Shares count single numbers; sparsities count outputs per example."""

    below: float
    above: float
    nan: float
    no_gradient: float  # the share on no tile's ramp
    occupancy: tuple[float, ...]  # the share in each tile, tiling after tiling
    instance_sparsity: float  # outputs active, on average
    overlap_sparsity: float  # outputs active for both of two different examples, on average
    outputs: int
    suggested: tuple[float, float] | None  # bounds that hold 99% of the finite inputs
    advice: str

    def __str__(self) -> str:
        tallest = max(self.occupancy) or 1
        bars = "".join("_.:-=+*#"[int(np.ceil(7 * (share / tallest)))] for share in self.occupancy)
        rows = {
            "out of range": f"{self.below:.1%} below, {self.above:.1%} above",
            "NaN": f"{self.nan:.1%}" if self.nan else "",
            "no gradient": f"{self.no_gradient:.1%}",
            "occupancy": f"[{bars}] fullest tile {max(self.occupancy):.1%}",
            "instance sparsity": f"{self.instance_sparsity:.1f} of {self.outputs} outputs active",
            "overlap sparsity": f"{self.overlap_sparsity:.1f} shared by two examples",
            "advice": self.advice,
        }
        return "\n".join(f"{name:18} {text}" for name, text in rows.items() if text)


class Reports(dict[str, Report]):
    """A report per layer, by name."""

    def __str__(self) -> str:
        return "\n\n".join(f"{name}\n{report}" for name, report in self.items())


def diagnose(z: Any, tiling: Tilings, axis: int = -1) -> Report:
    """Report how a batch of inputs falls on a tiling. Print the result.

    With several tilings, an input is out of range, or has no gradient, if that holds for all.
    """
    spec, z = specify(tiling), sample(z, axis)
    outputs, table = spec.outputs(z.shape[1]), NUMPY.table(spec.key, z)
    x, every = by_row(np, repeat(np, z, spec.copies), table, 1), table.tiles()

    def per_input(mask: np.ndarray) -> np.ndarray:
        return mask.reshape(z.size, -1)

    with NUMPY.scope(z):
        j, tiles = windows(NUMPY, x, table)
        active = abs(_reference.values(np, x, tiles)) > ACTIVE
        sloped = _reference.times_slopes(np, x, tiles, np.ones_like(x)) != 0
        inside = _reference.values(np, x, tiles._replace(ramp=_reference.ONE_HOT, eta=0)) == 1
    below = float(per_input(x < every.left[:, :1]).all(1).mean())
    above = float(per_input(x > every.high).all(1).mean())
    numbers = j.reshape(z.size, spec.copies, -1) + spec.k * np.arange(spec.copies)[:, None]
    occupancy = np.bincount(numbers.ravel(), inside.ravel(), spec.copies * spec.k) / z.size

    n = len(z)
    columns = j.reshape(n, -1, table.width) + np.arange(0, outputs, spec.k)[:, None]
    counts = np.bincount(columns.ravel(), active.ravel())
    suggested = bounds(z, spec.k, 0.99, False) if np.isfinite(z).any() else None
    return Report(
        below=below,
        above=above,
        nan=float(np.isnan(z).mean()),
        no_gradient=float(1 - per_input(sloped).any(1).mean()),
        occupancy=tuple(occupancy.tolist()),
        instance_sparsity=float(counts.sum() / n),
        overlap_sparsity=float(counts @ (counts - 1) / (n * (n - 1))) if n > 1 else float("nan"),
        outputs=outputs,
        suggested=suggested,
        advice=_advise(z, tiling, below + above, occupancy.reshape(-1, spec.k), suggested),
    )


def _advise(
    z: np.ndarray, tiling: Tilings, outside: float, occupancy: np.ndarray, suggested: Any
) -> str:
    if suggested is None or np.isnan(z).any():
        return f"{1 - np.isfinite(z).mean():.1%} of inputs are not finite: look before this layer."
    low, high = suggested
    digits = 3 + max(0, int(np.log10(max(abs(low), abs(high)) / (high / 2 - low / 2) / 2 + 1)))
    better = f"low={low:.{digits}g}, high={high:.{digits}g}"
    if specify(tiling).features:
        better = "Tiling.from_data(z, per_feature=True)"
    if outside > OUTSIDE:
        return f"Too narrow: {outside:.0%} of inputs are out of range. Try {better}."
    filled = np.sort(occupancy)[:, ::-1].cumsum(1)
    busy, k = int((filled < 0.9 * filled[:, -1:]).sum(1).max()) + 1, occupancy.shape[1]
    crowd = f"90% of inputs crowd into {busy} of {k} tiles"
    if busy <= max(2, CROWDED * k) and _has_room(z, tiling):
        return f"Too wide: {crowd}. Try {better}."
    if busy <= CROWDED * k:
        return f"Concentrated: {crowd}, and a narrower range would lose the rest. Try a LayerNorm."
    return f"The range fits. From this batch alone: {better}."


def _has_room(z: np.ndarray, tiling: Tilings) -> bool:
    """Whether the typical feature's range is over twice what its inputs need."""
    spec = specify(tiling)
    low, high = bounds(np.nan_to_num(z, posinf=0, neginf=0), spec.k, 0.99, bool(spec.features))
    needed = np.subtract(high, low)
    return all(np.median(np.subtract(t.high, t.low) / needed) > 2 for t in listed(tiling))
