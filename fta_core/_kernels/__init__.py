"""Fused kernels. Each needs an optional compiler, which loads at first use."""

import functools
import importlib
from types import ModuleType

_COMPILERS = {"cpu": "numba"}


@functools.cache
def load(name: str) -> ModuleType | None:
    """The kernel module ``name``, or None if its compiler is not installed."""
    try:
        importlib.import_module(_COMPILERS[name])
    except ImportError:
        return None
    return importlib.import_module(f"{__name__}.{name}")
