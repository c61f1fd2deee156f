"""FTA fused with a linear layer."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

import math
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fta_core import Ramp, Tilings, fta_linear

from .. import _state
from .._learned import Learned
from . import _buffers
from ._activations import FTA
from ._store import Device, TiledModule


class FTALinear(TiledModule):
    """`FTA` and then Linear, in one module that is faster and needs less memory.

    A second `adapt` refits the weights to the new edges, so the layer keeps what it has learned.

    Args:
        in_features: The number of inputs d, before they are tiled.
        out_features: The number of outputs.
        low: The start of the range, or one per feature. Leave out both bounds to take each
            feature's edges from data, with `adapt`.
        high: The end of the range, or one per feature.
        tiles: The number of tiles k for each feature. The default is 20.
        eta: The width η of the ramp on each side of a tile. The default is the width of a tile. For
            a layer without bounds, it is measured in tiles.
        ramp: ``"paper"`` or ``"continuous"``, as in `fta_core.Tiling`. The default is the paper's
            if you give bounds, and the continuous one if you do not.
        bias: Whether it has one.
        device: That of the parameters and the buffers.
        dtype: That of the parameters.
        tiling: A `fta_core.Tiling`, a list of them or a `fta_core.Spec`, in place of the bounds and
            the other settings of the tiles.
        sparse: Whether the weight's gradient holds only the active tiles' rows, as in Embedding.
            SGD, SparseAdam and Adagrad take such a gradient, but Adam, Muon, ``clip_grad_norm_``
            and ``clip_grad_value_`` do not. DDP expects one only from an Embedding, and raises.

    Shape:
        ``(…, in_features)`` → ``(…, out_features)``.

    Attributes:
        edges: ``(d, k + 1)``, the buffer of a layer without bounds. Otherwise None.
        gaps: ``(d,)``, beside the edges. It is above 0 where NaN means a missing value.
        weight: ``(d·k, out_features)``. This is the transpose of Linear's, so that a tile's weights
            lie together. It starts with the values that Linear would draw. Whatever goes by a
            weight's shape sees it transposed: Muon's default scales the step by √(rows/columns),
            so pass ``adjust_lr_fn="match_rms_adamw"``, which is the same either way.

    Example:
        >>> import torch
        >>> from fta_adapters.torch import FTALinear
        >>> layer = FTALinear(64, 4, low=-3, high=3, tiles=20)
        >>> layer(torch.randn(32, 64)).shape, layer.weight.shape
        (torch.Size([32, 4]), torch.Size([1280, 4]))
    """

    in_features: int
    _is_fused = True
    sparse = False  # for a module that was pickled without it

    def __init__(
        self,
        in_features: int,
        out_features: int,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        tiles: int | None = None,
        eta: ArrayLike | None = None,
        ramp: Ramp | None = None,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        tiling: Tilings | None = None,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        state = _state.built(low=low, high=high, tiles=tiles, eta=eta, ramp=ramp, tiling=tiling)
        self.in_features, self.out_features, self.sparse = in_features, out_features, sparse
        rows = state.spec.out_features(in_features)
        self.weight = nn.Parameter(torch.empty(rows, out_features, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(out_features)) if bias else None
        self._make_buffers(state, device, dtype)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the weight and the bias again, as Linear would."""
        as_linear = torch.empty_like(self.weight.T, memory_format=torch.contiguous_format)
        self.weight.copy_(nn.init.kaiming_uniform_(as_linear, a=math.sqrt(5)).T)
        if self.bias is not None:
            bound = 1 / math.sqrt(max(len(self.weight), 1))
            nn.init.uniform_(self.bias, -bound, bound)

    @classmethod
    def from_tiling(
        cls, in_features: int, out_features: int, tiling: Tilings, bias: bool = True, **options: Any
    ) -> Self:
        """The same as the constructor with ``tiling=tiling``."""
        return cls(in_features, out_features, bias=bias, tiling=tiling, **options)

    @classmethod
    def from_modules(cls, fta: FTA, linear: nn.Linear) -> Self:
        """The equivalent of ``nn.Sequential(fta, linear)``, with a copy of the parameters."""
        if not isinstance(fta, FTA) or fta.axis != -1:
            raise ValueError(f"only an FTA on axis -1 can be fused, got {fta}")
        spec = fta._current().spec
        d, rest = divmod(linear.in_features, spec.copies * spec.tiles)
        if rest:
            raise ValueError(
                f"{linear.in_features} inputs are no multiple of {spec.copies * spec.tiles} tiles"
            )
        module = cls(d, linear.out_features, tiling=spec, device="meta")
        module.weight, module.bias = _transposed(linear.weight), _transposed(linear.bias)
        module._make_buffers(fta._read(), linear.weight.device, linear.weight.dtype)
        return module.train(linear.training)

    def to_modules(self) -> tuple[FTA, nn.Linear]:
        """The unfused pair, with a copy of the parameters."""
        like = {"device": self.weight.device, "dtype": getattr(torch, self._limits().dtype)}
        fta = FTA(tiling=self._current().spec, in_features=self.in_features, **like)
        linear = nn.Linear(len(self.weight), self.out_features, device="meta")
        fta._copy_state(self)
        linear.weight, linear.bias = _transposed(self.weight), _transposed(self.bias)
        return fta.train(self.training), linear.train(self.training)

    def forward(self, z: Tensor) -> Tensor:
        z = self._floating(z)
        (tiled, spec), weight = self._to_tile(z), self.weight
        out = fta_linear(tiled, weight, self.bias, spec, sparse=self.sparse)
        if tiled is not z and z.is_floating_point() and out.dtype == tiled.dtype:
            return out.to(torch.promote_types(z.dtype, weight.dtype))  # positions are never half
        return out

    def _learned(self, optimizer: Any) -> Learned:
        if not {type(self.weight), type(self.bias)} <= {nn.Parameter, type(None)}:
            raise ValueError(
                "FTALinear cannot refit weights that are sharded, pruned or parametrized. To move "
                "the edges alone, pass refit=False, and then train again."
            )
        state = {} if optimizer is None else optimizer.state.get(self.weight, {})
        dense = {n: x for n, x in state.items() if torch.is_tensor(x) and not x.is_sparse}
        moments = [(n, x) for n, x in dense.items() if x.shape == self.weight.shape]
        return Learned([(self.weight, self.bias)], moments)

    def _assign(self, tensor: Tensor, numbers: np.ndarray) -> None:
        _buffers.overwritten(tensor, torch.from_numpy(numbers).to(tensor.dtype), tensor.device)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return (
            f"{sizes}, {self._describe()}, bias={self.bias is not None}"
            + ", sparse=True" * self.sparse
        )


def _transposed(parameter: Tensor | None) -> Any:
    if parameter is None:
        return None
    copy = parameter.detach().t().clone(memory_format=torch.contiguous_format)
    return nn.Parameter(copy, parameter.requires_grad)
