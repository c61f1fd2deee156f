"""Peers as torch modules."""

from torch import Tensor, nn

from fta_adapters.torch import FTALinear
from fta_core import Tiling, fta_sparse

from .peers import torch_formula


class Formula(nn.Module):
    def __init__(self, tiling: Tiling) -> None:
        super().__init__()
        self.forward = torch_formula(tiling)


class Bag(nn.Module):
    """An `FTALinear`'s function through torch's own `embedding_bag`, over the active tiles."""

    def __init__(self, layer: FTALinear) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, z: Tensor) -> Tensor:
        layer = self.layer
        indices, values = fta_sparse(z, layer.spec or ())
        out = nn.functional.embedding_bag(
            indices, layer.weight, mode="sum", sparse=layer.sparse, per_sample_weights=values
        )
        return out if layer.bias is None else out + layer.bias
