"""Fuzzy Tiling Activations (Pan, Banman and White, ICLR 2021) for any array library."""

from ._activation import fta, fta_vjp, overflow, ta
from ._diagnosis.report import Report
from ._diagnosis.tally import Tally, diagnose
from ._edges import fit_edges
from ._linear import fta_linear, fta_matmul, fta_matmul_vjp
from ._position import tile_position
from ._refit import refit_weights
from ._sparse import fta_sparse
from ._spec import Spec, Tilings
from ._tiling import Tiling
from ._types import Closed, Impl, Missing, Ramp

__all__ = [
    "Closed",
    "Impl",
    "Missing",
    "Ramp",
    "Report",
    "Spec",
    "Tally",
    "Tiling",
    "Tilings",
    "diagnose",
    "fit_edges",
    "fta",
    "fta_linear",
    "fta_matmul",
    "fta_matmul_vjp",
    "fta_sparse",
    "fta_vjp",
    "overflow",
    "refit_weights",
    "ta",
    "tile_position",
]


def __getattr__(name: str) -> str:
    """``__version__`` is looked up when it is asked for, so that a source tree imports too."""
    if name == "__version__":
        import importlib.metadata

        return importlib.metadata.version("fta-core")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# This is how `tf.autograph.experimental.do_not_convert` marks a function, which would need
# TensorFlow imported. Nothing here branches on a tensor, and AutoGraph warns as it converts.
for _name in __all__:
    if _name.islower():  # the functions
        vars(globals()[_name])["autograph_info__"] = None
