"""Bounds and edges that suit data, in NumPy: a `sample` of it, then its `bounds` or `edges`."""
