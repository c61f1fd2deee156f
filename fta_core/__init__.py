"""Fuzzy Tiling Activations (Pan, Banman and White, ICLR 2021) for any array library."""

from ._api import fta, fta_vjp, ta
from ._matmul import fta_matmul, fta_matmul_vjp, fta_sparse
from ._tiling import Tiling

__all__ = ["Tiling", "fta", "fta_matmul", "fta_matmul_vjp", "fta_sparse", "fta_vjp", "ta"]
