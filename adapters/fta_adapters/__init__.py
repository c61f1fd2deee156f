"""Layers for other libraries: import `fta_adapters.torch`, `.keras`, `.sb3` or `.sklearn`."""
