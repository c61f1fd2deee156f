"""Fused kernels. Each needs an optional compiler, which loads at first use."""

import ctypes
import functools
import importlib
import sys
from types import ModuleType
from typing import Any

from .._table import build

_COMPILERS = {"cpu": "numba", "cpu_matmul": "numba", "triton": "triton"}


def _llvm_is_global() -> bool:
    """TensorFlow 2.20 and 2.21 share their LLVM, and importing Triton's after it is a segfault."""
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate")


@functools.cache
def load(name: str) -> ModuleType | None:
    """The kernel module ``name``, or None if its compiler cannot be imported or is switched off."""
    if name == "triton" and "triton" not in sys.modules and _llvm_is_global():
        return None
    try:
        compiler = importlib.import_module(_COMPILERS[name])
    except ImportError:
        return None
    if name != "triton" and compiler.config.DISABLE_JIT:
        return None
    return importlib.import_module(f"{__name__}.{name}")


@functools.lru_cache(maxsize=256)
def on_cpu(key: str, dtype: str) -> Any:
    """The CPU kernels for a tiling and a working type, or None without Numba."""
    cpu = load("cpu")
    return cpu and cpu.Kernels(build(key, dtype))


def sparse_product(key: str, dtype: str, inputs: int, outputs: int, impl: str) -> Any:
    """The CPU kernels of the fused product, if they can run, and either pay or were asked for."""
    product = _product(key, dtype, outputs) if outputs and impl != "reference" else None
    return product if product and product.suits(inputs, impl == "kernel") else None


@functools.lru_cache(maxsize=256)
def _product(key: str, dtype: str, outputs: int) -> Any:
    cpu = load("cpu_matmul")
    return cpu and cpu.Product(build(key, dtype), outputs)
