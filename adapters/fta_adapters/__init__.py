"""Layers for torch (`fta_adapters.torch`) and Keras 3 (`fta_adapters.keras`)."""
