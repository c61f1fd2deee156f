"""Fuzzy Tiling Activations (Pan, Banman and White, ICLR 2021) for any array library."""

from ._api import fta, fta_vjp, ta
from ._tiling import Tiling

__all__ = ["Tiling", "fta", "fta_vjp", "ta"]
