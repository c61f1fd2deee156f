"""FTA and TA as modules."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fta_core import Closed, Ramp, Tilings, fta

from .. import _state
from ._store import Device, TiledModule


class _Activation(TiledModule):
    def __init__(
        self,
        state: _state.State,
        axis: int,
        in_features: int | None,
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self.axis, self.in_features = axis, in_features
        self._make_buffers(state, device, dtype)

    def out_features(self, in_features: int) -> int:
        """The width of the output for an input of width ``in_features``."""
        return self._current().spec.out_features(in_features)

    def forward(self, z: Tensor) -> Tensor:
        z = self._floating(z)
        tiled, spec = self._to_tile(z)
        out = fta(tiled, spec, self.axis)
        # The positions of half inputs are float32, and so are their tiles.
        return out.to(z.dtype) if tiled is not z and z.is_floating_point() else out

    def extra_repr(self) -> str:
        return f"{self._describe()}, axis={self.axis}"


class FTA(_Activation):
    """The fuzzy tiling activation, which turns each feature into k soft bins.

    Give it ``low`` and ``high``, or give it no bounds and call `adapt`. If a Linear comes next,
    `FTALinear` computes both faster. It can also move its edges and keep what was learned,
    which this layer cannot: after a second `adapt`, train again.

    Args:
        low: The start of the range, or one per feature. Leave out both bounds to take each
            feature's edges from data, with `adapt`.
        high: The end of the range, or one per feature.
        tiles: The number of tiles k for each feature. The default is 20.
        eta: The width η of the ramp on each side of a tile. The default is the width of a tile. For
            a layer without bounds, it is measured in tiles.
        ramp: ``"paper"`` or ``"continuous"``, as in `fta_core.Tiling`. The default is the paper's
            if you give bounds, and the continuous one if you do not.
        axis: The axis that holds the d features. For the channels of an image it is 1.
        tiling: A `fta_core.Tiling`, a list of them or a `fta_core.Spec`, in place of the bounds and
            the other settings of the tiles.
        in_features: The number of features d. A layer without bounds otherwise learns it from
            `adapt` or ``load_state_dict``. Give it if the buffers must have their shape sooner, as
            for a loader that fills them in place.
        device: That of the buffers.
        dtype: That of the buffers, which are never narrower than float32.

    Shape:
        ``(…, d)`` → ``(…, d·k)``.

    Attributes:
        edges: ``(d, k + 1)``, the buffer of a layer without bounds. Otherwise None.
        gaps: ``(d,)``, beside the edges. It is above 0 where NaN means a missing value.

    Example:
        >>> import torch
        >>> from fta_adapters.torch import FTA
        >>> FTA(low=0, high=1, tiles=4)(torch.tensor([0.3]))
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
        state = _state.built(low=low, high=high, tiles=tiles, eta=eta, ramp=ramp, tiling=tiling)
        super().__init__(state, axis, in_features, device, dtype)

    @classmethod
    def from_tiling(cls, tiling: Tilings, axis: int = -1) -> Self:
        """The same as ``FTA(tiling=tiling, axis=axis)``."""
        return cls(tiling=tiling, axis=axis)


class TA(_Activation):
    """The tiling activation, which turns each feature into k hard bins. Its gradient is 0.

    Args:
        low: The start of the range, or one per feature. Leave out both bounds to take each
            feature's edges from data, with `adapt`.
        high: The end of the range, or one per feature.
        tiles: The number of tiles k for each feature. The default is 20.
        closed: Which tiles an input on an edge activates: ``"both"``, or with ``"left"`` only the
            tile whose left edge it is.
        axis: The axis that holds the d features.
        tiling: A `fta_core.Tiling`, a list of them or a `fta_core.Spec`, in place of the bounds and
            the other settings of the tiles.
        in_features: The number of features d. A layer without bounds otherwise learns it from
            `adapt` or ``load_state_dict``. Give it if the buffers must have their shape sooner, as
            for a loader that fills them in place.
        device: That of the buffers.
        dtype: That of the buffers, which are never narrower than float32.

    Shape:
        ``(…, d)`` → ``(…, d·k)``.

    Example:
        >>> import torch
        >>> from fta_adapters.torch import TA
        >>> TA(low=0, high=1, tiles=4)(torch.tensor([0.3]))
        tensor([0., 1., 0., 0.])
    """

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
        closed = closed or "both"
        state = _state.built(low=low, high=high, tiles=tiles, tiling=tiling, closed=closed)
        super().__init__(state, axis, in_features, device, dtype)

    @classmethod
    def from_tiling(cls, tiling: Tilings, closed: Closed = "both", axis: int = -1) -> Self:
        """The same as ``TA(tiling=tiling, closed=closed, axis=axis)``."""
        return cls(tiling=tiling, closed=closed, axis=axis)

    @property
    def closed(self) -> Closed | None:
        return self._state.spec.closed
