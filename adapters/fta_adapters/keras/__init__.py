"""Keras 3 layers, for the TensorFlow, JAX and torch backends. Importing them registers them."""

from ._activations import FTALayer, TALayer
from ._adam import FusedAdam
from ._dense import FTADense
from ._survey import RangeMonitor, adapt, diagnose

__all__ = ["FTADense", "FTALayer", "FusedAdam", "RangeMonitor", "TALayer", "adapt", "diagnose"]
