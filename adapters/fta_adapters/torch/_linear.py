"""FTA fused with a linear layer."""

from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fta_core import Tiling, fta_matmul
from fta_core._backends.torch_matmul import with_bias
from fta_core._table import Tilings, freeze, specify
from fta_core._tiling import Ramp

from ._activations import FTA, describe


class FTALinear(nn.Module):
    """`FTA` and then `nn.Linear`, computed from the active tiles alone.

    ``in_features`` counts the inputs before they are tiled. The weight has shape
    ``(in_features·tiles, out_features)``, the transpose of Linear's, so that a tile's weights lie
    together. It starts as that Linear's would.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        low: ArrayLike,
        high: ArrayLike,
        tiles: int = 20,
        eta: ArrayLike | None = None,
        ramp: Ramp = "paper",
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        tiling = Tiling(low, high, tiles, eta, ramp)
        self._build(in_features, out_features, tiling, bias, device=device, dtype=dtype)

    def _build(self, d: int, out: int, tiling: Tilings, bias: bool, **factory: Any) -> None:
        self.in_features, self.out_features, self.tiling = d, out, freeze(tiling)
        self.weight = nn.Parameter(torch.empty(specify(tiling).outputs(d), out, **factory))
        self.bias = nn.Parameter(torch.empty(out, **factory)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        weight = self.weight
        linear = nn.Linear(
            len(weight), self.out_features, self.bias is not None, weight.device, weight.dtype
        )
        with torch.no_grad():
            weight.copy_(linear.weight.T)
            if self.bias is not None:
                self.bias.copy_(linear.bias)

    @classmethod
    def from_tiling(
        cls, in_features: int, out_features: int, tiling: Tilings, bias: bool = True, **factory: Any
    ) -> Self:
        """From a `Tiling` or a list of them; ``factory`` is the device and the dtype."""
        module = cls(1, 1, 0, 1, device="meta")
        module._build(in_features, out_features, tiling, bias, **factory)
        return module

    @classmethod
    def from_modules(cls, fta: FTA, linear: nn.Linear) -> Self:
        """The equivalent of ``nn.Sequential(fta, linear)``, with a copy of the parameters."""
        if not isinstance(fta, FTA) or fta.axis != -1:
            raise ValueError(f"only an FTA on axis -1 can be fused, got {fta}")
        spec = specify(fta.tiling)
        d, rest = divmod(linear.in_features, spec.copies * spec.k)
        if rest:
            raise ValueError(
                f"{linear.in_features} inputs are no multiple of {spec.copies * spec.k} tiles"
            )
        module = cls.from_tiling(d, linear.out_features, fta.tiling, device="meta")
        module.weight, module.bias = _transposed(linear.weight), _transposed(linear.bias)
        return module.train(linear.training)

    def to_modules(self) -> tuple[FTA, nn.Linear]:
        """The unfused pair, with a copy of the parameters."""
        linear = nn.Linear(len(self.weight), self.out_features, device="meta")
        linear.weight, linear.bias = _transposed(self.weight), _transposed(self.bias)
        return FTA.from_tiling(self.tiling).train(self.training), linear.train(self.training)

    def forward(self, z: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if (out := with_bias(z, weight, bias, specify(self.tiling))) is not None:
            return out
        out = fta_matmul(z, weight, self.tiling)
        return out if bias is None else out + bias.to(out.dtype)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, {describe(self.tiling)}, bias={self.bias is not None}"


def _transposed(parameter: Tensor | None) -> Any:
    if parameter is None:
        return None
    copy = parameter.detach().t().clone(memory_format=torch.contiguous_format)
    return nn.Parameter(copy, parameter.requires_grad)
