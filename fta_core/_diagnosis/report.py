"""What a diagnosis found, and how it prints."""

import math
from dataclasses import dataclass
from typing import ClassVar

from .. import _reference


@dataclass(frozen=True)
class Report:
    """What `diagnose` found. Printing it gives a table.

    Args:
        below: The share of the input numbers that lie below the range.
        above: The share above it.
        nan: The share that is NaN, apart from those that are ``missing``.
        no_gradient: The share that lies on no tile's ramp.
        occupancy: The share in each tile, tiling after tiling. It prints as bars, from ``_`` for an
            empty tile to ``#`` for the fullest.
        instance_sparsity: The mean number of an example's outputs that are active, which means that
            their magnitude exceeds 10⁻⁵.
        overlap_sparsity: The mean number that are active for both of two different examples.
        outputs: The number of outputs for one example.
        suggested: Bounds that hold 99% of the finite inputs, or None if there are none.
        advice: A sentence that names the first fault found, or says that the range fits.
        stranded: The features that are out of range more often than not.
        missing: The share that is NaN in a feature where that means a missing value.

    Example:
        >>> from fta_core import Tiling, diagnose
        >>> report = diagnose([[0.1], [0.6], [2.0], [3.0]], Tiling(0, 1, tiles=2))
        >>> report.above, report.occupancy
        (0.5, (0.25, 0.25))
    """

    ACTIVE: ClassVar[float] = _reference.ACTIVE  # the least |output| that counts as active

    below: float
    above: float
    nan: float
    no_gradient: float
    occupancy: tuple[float, ...]
    instance_sparsity: float
    overlap_sparsity: float
    outputs: int
    suggested: tuple[float, float] | None
    advice: str
    stranded: tuple[int, ...] = ()
    missing: float = 0.0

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
