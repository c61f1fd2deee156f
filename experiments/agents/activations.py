"""An activation that a layer names as ``module:Class``: a researcher's own, or the one here."""

import functools
import pkgutil

import torch
from torch import Tensor, nn

from .config import Layer
from .layers import Generators


class RadialBasis(nn.Module):
    """The FTA paper's rival: exp(−(x − c)²/2) for 20 centres c, from −20 to 18."""

    def forward(self, x: Tensor) -> Tensor:
        distances = x[..., None] - torch.arange(-20.0, 20, 2)
        # Beyond this the result is under 10⁻³⁴, and `exp` is slow where it underflows.
        return (distances * distances).mul_(-0.5).clamp_(min=-80).exp_().flatten(-2)


def make(layer: Layer) -> tuple[nn.Module, int]:
    """A new activation for a layer without FTA, and the width of its output."""
    if layer.activation is None:
        return nn.ReLU(), layer.width
    module = pkgutil.resolve_name(layer.activation)()
    if not isinstance(module, nn.Module):
        raise TypeError(f"{layer.activation} must make a torch module, got {module!r}")
    with torch.no_grad():  # this also gives a lazy module its parameters
        width = module.eval()(torch.zeros(2, layer.width)).shape[-1]
    return module.train(), width


@functools.cache
def features(layer: Layer) -> int:
    """The width of the layer's output."""
    if layer.bound is not None:
        return layer.width * layer.tiles
    with torch.random.fork_rng():
        return make(layer)[1]


class PerSeed(nn.Module):
    """A copy of the activation for each seed. Like every other, its parameters have a row each."""

    def __init__(self, rngs: Generators, layer: Layer) -> None:
        super().__init__()
        self.copies = []  # in a plain list, so that only the stacked parameters are trained
        for rng in rngs:
            torch.manual_seed(rng.integers(2**63))
            self.copies.append(make(layer)[0])
        self.names = [name for name, p in self.copies[0].named_parameters() if p.requires_grad]
        self.stacked = nn.ParameterList(
            torch.stack([each.get_parameter(name).detach() for each in self.copies])
            for name in self.names
        )

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for seed, module in enumerate(self.copies):
            own = {name: p[seed] for name, p in zip(self.names, self.stacked, strict=True)}
            module.train(torch.is_grad_enabled())  # so that Dropout, say, leaves acting alone
            outputs.append(torch.func.functional_call(module, own, x[seed].clone()))
        return torch.stack(outputs)
