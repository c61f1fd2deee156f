"""torch modules. Their functional forms, `fta` and `ta`, are those of `fta_core`."""

from numpy.typing import ArrayLike
from torch import Tensor, nn

from fta_core import Tiling, fta, ta
from fta_core._api import Closed, check_closed
from fta_core._table import Tilings, specify
from fta_core._tiling import Ramp

__all__ = ["FTA", "TA", "fta", "ta"]


def _describe(tiling: Tilings) -> str:
    # In steps that Dynamo can trace, since vmap asks for a module's repr.
    return ", ".join([repr(t) for t in ([tiling] if isinstance(tiling, Tiling) else tiling)])


class _Activation(nn.Module):
    # The tiling is no buffer, so that `module.half()` cannot round its edges.
    def __init__(self, tiling: Tilings, axis: int) -> None:
        super().__init__()
        self.tiling, self.axis = tiling, axis

    def out_features(self, in_features: int) -> int:
        """The width of the output for an input of width ``in_features``."""
        return specify(self.tiling).outputs(in_features)

    def extra_repr(self) -> str:
        return f"{_describe(self.tiling)}, axis={self.axis}"


class FTA(_Activation):
    """The fuzzy tiling activation, ``(…, d)`` → ``(…, d·tiles)``. See `fta_core.Tiling`.

    >>> import torch
    >>> FTA(0, 1, tiles=4)(torch.tensor([0.3]))
    tensor([0.9500, 1.0000, 0.8000, 0.0000])
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        tiles: int = 20,
        eta: ArrayLike | None = None,
        ramp: Ramp = "paper",
        axis: int = -1,
    ) -> None:
        super().__init__(Tiling(low, high, tiles, eta, ramp), axis)

    def forward(self, z: Tensor) -> Tensor:
        return fta(z, self.tiling, self.axis)


class TA(_Activation):
    """The tiling activation, whose gradient is 0. See `fta_core.ta`."""

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        tiles: int = 20,
        closed: Closed = "both",
        axis: int = -1,
    ) -> None:
        super().__init__(Tiling(low, high, tiles), axis)
        self.closed = check_closed(closed)

    def forward(self, z: Tensor) -> Tensor:
        return ta(z, self.tiling, self.closed, self.axis)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, closed={self.closed!r}"
