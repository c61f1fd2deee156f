"""FTA and TA as modules."""

from typing import Self

from numpy.typing import ArrayLike
from torch import Tensor

from fta_core import Closed, Ramp, Tilings, fta

from ._base import TiledModule


class _Activation(TiledModule):
    def out_features(self, in_features: int) -> int:
        """The width of the output for an input of width ``in_features``."""
        return self._stand_in().out_features(in_features)

    def forward(self, z: Tensor) -> Tensor:
        return fta(z, self._ready_spec(), self.axis)

    def extra_repr(self) -> str:
        return f"{self._describe()}, axis={self.axis}"


class FTA(_Activation):
    """The fuzzy tiling activation, ``(…, d)`` → ``(…, d·tiles)``. See `fta_core.Tiling`.

    Give it ``low`` and ``high``; or a whole ``tiling``; or neither, and call `adapt`. By default
    there are 20 tiles, on the paper's ramp for given bounds and the continuous one for adapted.

    >>> import torch
    >>> FTA(0, 1, tiles=4)(torch.tensor([0.3]))
    tensor([0.9500, 1.0000, 0.8000, 0.0000])
    """

    def __init__(
        self,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        tiles: int | None = None,
        eta: ArrayLike | None = None,
        ramp: Ramp | None = None,
        axis: int = -1,
        *,
        tiling: Tilings | None = None,
    ) -> None:
        super().__init__()
        self._set_up(low, high, tiles, eta, ramp, tiling)
        self.axis = axis

    @classmethod
    def from_tiling(cls, tiling: Tilings, axis: int = -1) -> Self:
        return cls(tiling=tiling, axis=axis)


class TA(_Activation):
    """The tiling activation, whose gradient is 0. See `fta_core.ta`, and `FTA` for the bounds."""

    def __init__(
        self,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        tiles: int | None = None,
        closed: Closed = "both",
        axis: int = -1,
        *,
        tiling: Tilings | None = None,
    ) -> None:
        super().__init__()
        self._set_up(low, high, tiles, None, None, tiling, closed or "both")
        self.axis = axis

    @classmethod
    def from_tiling(cls, tiling: Tilings, closed: Closed = "both", axis: int = -1) -> Self:
        return cls(tiling=tiling, closed=closed, axis=axis)

    @property
    def closed(self) -> Closed | None:
        return self._closed
