"""torch modules. Their functional forms, `fta`, `ta` and `fta_matmul`, are those of `fta_core`."""

from fta_core import fta, fta_matmul, ta

from ._activations import FTA, TA
from ._diagnose import diagnose
from ._linear import FTALinear

__all__ = ["FTA", "TA", "FTALinear", "diagnose", "fta", "fta_matmul", "ta"]
