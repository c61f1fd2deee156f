"""Keras 3 layers, for the TensorFlow, JAX and torch backends. Importing them registers them."""

from ._activations import FTALayer, TALayer
from ._dense import FTADense
from ._diagnose import diagnose

__all__ = ["FTADense", "FTALayer", "TALayer", "diagnose"]
