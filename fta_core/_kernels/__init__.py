"""Fused kernels. Each needs an optional compiler, which loads at first use."""

import functools
import importlib
from types import ModuleType
from typing import Any

from .._table import build

_COMPILERS = {"cpu": "numba"}


@functools.cache
def load(name: str) -> ModuleType | None:
    """The kernel module ``name``, or None if its compiler is not installed."""
    try:
        importlib.import_module(_COMPILERS[name])
    except ImportError:
        return None
    return importlib.import_module(f"{__name__}.{name}")


@functools.lru_cache(maxsize=256)
def on_cpu(key: str, dtype: str) -> Any:
    """The CPU kernels for a tiling and a working type, or None without Numba."""
    cpu = load("cpu")
    return cpu and cpu.Kernels(build(key, dtype))
