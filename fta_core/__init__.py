"""Fuzzy Tiling Activations (Pan, Banman and White, ICLR 2021) for any array library."""

from ._api import fta, fta_vjp, overflow, ta
from ._diagnose import Report, diagnose
from ._matmul import fta_matmul, fta_matmul_vjp
from ._sparse import fta_sparse
from ._tiling import Tiling

__all__ = [
    "Report",
    "Tiling",
    "diagnose",
    "fta",
    "fta_matmul",
    "fta_matmul_vjp",
    "fta_sparse",
    "fta_vjp",
    "overflow",
    "ta",
]
