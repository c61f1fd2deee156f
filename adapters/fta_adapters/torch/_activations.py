"""FTA and TA as modules."""

from typing import Self

from numpy.typing import ArrayLike
from torch import Tensor, nn

from fta_core import Tiling, fta, ta
from fta_core._api import Closed, check_closed
from fta_core._table import Tilings, freeze, listed, specify
from fta_core._tiling import Ramp


def describe(tiling: Tilings) -> str:
    # In steps that Dynamo can trace, since vmap asks for a module's repr.
    return ", ".join([repr(t) for t in listed(tiling)])


class _Activation(nn.Module):
    # The tiling is no buffer, so that `module.half()` cannot round its edges.
    def __init__(self, tiling: Tilings, axis: int) -> None:
        super().__init__()
        self.tiling, self.axis = tiling, axis

    def out_features(self, in_features: int) -> int:
        """The width of the output for an input of width ``in_features``."""
        return specify(self.tiling).outputs(in_features)

    def extra_repr(self) -> str:
        return f"{describe(self.tiling)}, axis={self.axis}"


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

    @classmethod
    def from_tiling(cls, tiling: Tilings, axis: int = -1) -> Self:
        """From a `Tiling`, or from a list of them that each apply to every feature."""
        module = cls(0, 1, axis=axis)
        module.tiling = freeze(tiling)
        return module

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

    @classmethod
    def from_tiling(cls, tiling: Tilings, closed: Closed = "both", axis: int = -1) -> Self:
        module = cls(0, 1, closed=closed, axis=axis)
        module.tiling = freeze(tiling)
        return module

    def forward(self, z: Tensor) -> Tensor:
        return ta(z, self.tiling, self.closed, self.axis)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, closed={self.closed!r}"
