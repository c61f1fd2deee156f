"""torch modules. Their functional forms, such as `fta` and `fta_linear`, are `fta_core`'s."""

import torch

from fta_core import Spec, Tiling, fta, fta_linear, fta_matmul, ta

from ._activations import FTA, TA
from ._linear import FTALinear
from ._survey import adapt, diagnose

__all__ = ["FTA", "TA", "FTALinear", "adapt", "diagnose", "fta", "fta_linear", "fta_matmul", "ta"]

# They hold plain numbers, which their constructors check, so `torch.load` may make them.
torch.serialization.add_safe_globals([Spec, Tiling])
