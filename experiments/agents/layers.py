"""Layers that hold one independent copy per seed, so that seeds share every call into torch.

Inputs are ``(seeds, batch, …)``. Each seed's weights come from its own generator.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fta_core import Spec, Tiling, fta_matmul

Generators = Sequence[np.random.Generator]


def uniform(rngs: Generators, spread: float, *shape: int) -> nn.Parameter:
    values = np.stack([rng.uniform(-spread, spread, shape) for rng in rngs])
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


class Chain(nn.Sequential):
    """A Sequential that skips the hooks, whose cost shows in networks this small."""

    def forward(self, x: Tensor) -> Tensor:
        for module in self:
            x = module.forward(x)
        return x


class Linear(nn.Module):
    """With a tiling, FTA and the linear layer after it, fused.

    Weights start in ±``spread`` and biases at 0. With no spread, both start as torch's do.
    """

    def __init__(
        self,
        rngs: Generators,
        inputs: int,
        outputs: int,
        spread: float | None = None,
        tiling: Tiling | None = None,
    ) -> None:
        super().__init__()
        rows = inputs * (tiling.tiles if tiling else 1)
        self.spec = tiling and Spec(tiling)
        self.transposed = not tiling and rows > 100 * outputs  # such a product is then 4× faster
        shape = (outputs, rows) if self.transposed else (rows, outputs)
        self.weight = uniform(rngs, spread or rows**-0.5, *shape)
        self.bias = uniform(rngs, 0 if spread else rows**-0.5, 1, outputs)

    def forward(self, x: Tensor) -> Tensor:
        if self.spec:
            return fta_matmul(x, self.weight, self.spec) + self.bias
        return torch.baddbmm(self.bias, x, self.weight.mT if self.transposed else self.weight)


class Embedding(nn.Module):
    def __init__(self, rngs: Generators, states: int, width: int) -> None:
        super().__init__()
        values = np.stack([rng.normal(size=(states, width)) for rng in rngs])
        self.weight = nn.Parameter(torch.tensor(values, dtype=torch.float32))

    def forward(self, states: Tensor) -> Tensor:
        return self.weight.gather(1, states[..., None].expand(-1, -1, self.weight.shape[-1]))
