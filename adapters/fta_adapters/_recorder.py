"""Collect the inputs of a model's FTA layers, and report on each layer."""

from typing import Any

import numpy as np

from fta_core import diagnose
from fta_core._diagnose import Reports
from fta_core._samples import sample


class Recorder:
    def __init__(self, layers: dict[str, Any]) -> None:
        if not layers:
            raise ValueError("the model has no FTA layer")
        self.layers = layers
        self.inputs: dict[str, dict[int, list[np.ndarray]]] = {}

    def record(self, name: str, z: Any, mask: Any = None) -> None:
        """``mask`` covers z's leading axes, and is false where z is padding."""
        axis = getattr(self.layers[name], "axis", -1)
        masks_examples = mask is not None and axis % z.ndim >= mask.ndim
        z = sample(z, axis).copy()
        if masks_examples:
            keep = sample(mask).ravel() != 0
            z = z[keep.repeat(len(z) // len(keep))]
        self.inputs.setdefault(name, {}).setdefault(z.shape[1], []).append(z)

    def reports(self) -> Reports:
        """One per layer that ran, or one per width if a layer is shared between several."""
        reports = Reports()
        for name, widths in self.inputs.items():
            for width, calls in widths.items():
                label = name if len(widths) == 1 else f"{name} at width {width}"
                reports[label] = diagnose(np.concatenate(calls), self.layers[name].tiling)
        return reports
