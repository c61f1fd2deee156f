"""Layers for other libraries: import `fta_adapters.torch`, `.keras` or `.sb3`."""
