"""What a diagnosis found, and how it prints."""

import math
from dataclasses import dataclass
from typing import ClassVar

from .. import _reference


@dataclass(frozen=True)
class Report:
    """What `diagnose` found. Shares count single numbers; sparsities count outputs per example."""

    ACTIVE: ClassVar[float] = _reference.ACTIVE  # the least |output| that counts as active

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
    stranded: tuple[int, ...] = ()  # the features that are out of range more often than not
    missing: float = 0.0  # the share that is NaN in a feature with gaps; `nan` leaves it out

    def __str__(self) -> str:
        tallest = max(self.occupancy) or 1
        bars = "".join("_.:-=+*#"[math.ceil(7 * (share / tallest))] for share in self.occupancy)
        rows = {
            "out of range": f"{self.below:.1%} below, {self.above:.1%} above",
            "NaN": percent(self.nan) if self.nan else "",
            "missing": percent(self.missing) if self.missing else "",
            "no gradient": f"{self.no_gradient:.1%}",
            "occupancy": f"[{bars}] fullest tile {max(self.occupancy):.1%}",
            "instance sparsity": f"{self.instance_sparsity:.1f} of {self.outputs} outputs active",
            "overlap sparsity": f"{self.overlap_sparsity:.1f} shared by two examples",
            "advice": self.advice,
        }
        return "\n".join(f"{name:18} {text}" for name, text in rows.items() if text)


def percent(share: float) -> str:
    """A share that is not 0, which must not read as 0."""
    return f"{share:.1%}" if share >= 0.001 else f"{100 * share:.1g}%"
