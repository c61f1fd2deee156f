"""FTA and TA as modules."""

from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fta_core import Closed, Ramp, Tilings, fta

from ._base import Device, TiledModule


class _Activation(TiledModule):
    def out_features(self, in_features: int) -> int:
        """The width of the output for an input of width ``in_features``."""
        return self._current().spec.out_features(in_features)

    def forward(self, z: Tensor) -> Tensor:
        tiled, spec = self._to_tile(z)
        out = fta(tiled, spec, self.axis)
        # The positions of half inputs are float32, and so are their tiles.
        return out.to(z.dtype) if tiled is not z and z.is_floating_point() else out

    def _finish(
        self, axis: int, in_features: int | None, device: Device, dtype: torch.dtype | None
    ) -> None:
        self.axis, self.in_features = axis, in_features
        if in_features is not None:
            self._settings.spec.out_features(in_features)  # raises if per-feature bounds differ
        self._make_buffers(device, dtype)

    def extra_repr(self) -> str:
        return f"{self._describe()}, axis={self.axis}"


class FTA(_Activation):
    """The fuzzy tiling activation, ``(…, d)`` → ``(…, d·tiles)``. See `fta_core.Tiling`.

    Give it ``low`` and ``high``; or a whole ``tiling``; or neither, and call `adapt`, which fits
    the buffers ``edges`` and ``gaps``. Then ``eta`` is measured in tiles. By default there are 20
    tiles, on the paper's ramp for given bounds and the continuous one for edges.

    Those buffers get their width from `adapt` or `load_state_dict`. Give ``in_features`` if they
    need it sooner, as for a loader that fills buffers in place.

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
        in_features: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self._set_up(low, high, tiles, eta, ramp, tiling)
        self._finish(axis, in_features, device, dtype)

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
        in_features: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self._set_up(low, high, tiles, None, None, tiling, closed or "both")
        self._finish(axis, in_features, device, dtype)

    @classmethod
    def from_tiling(cls, tiling: Tilings, closed: Closed = "both", axis: int = -1) -> Self:
        return cls(tiling=tiling, closed=closed, axis=axis)

    @property
    def closed(self) -> Closed | None:
        return self._settings.spec.closed
