"""Networks around the layer under test."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import Env, spaces
from torch import Tensor, nn

from fta_core import Report, fta, overflow

from . import activations, convolutions
from .config import DQN, Layer
from .decoder import Decoder
from .layers import Chain, Embedding, Generators, Linear

EMBEDDING = 4
AUXILIARY_HIDDEN = 64, 64


def body(rngs: Generators, sizes: Sequence[int], layer: Layer, glorot: bool) -> Chain:
    """ReLU layers of these sizes, then the layer under test. FTA is left to the head to fuse."""
    modules = Chain()
    for inputs, outputs in itertools.pairwise([*sizes, layer.width]):
        spread = (6 / (inputs + outputs)) ** 0.5 if glorot else None
        modules.extend([Linear(rngs, inputs, outputs, spread), nn.ReLU(inplace=True)])
    modules.pop(-1)
    if layer.norm:
        modules.append(nn.LayerNorm(layer.width, elementwise_affine=False))
    if layer.bound is not None:
        return modules
    own = layer.activation is not None
    return modules.append(activations.PerSeed(rngs, layer) if own else nn.ReLU(inplace=True))


def head(
    rngs: Generators, layer: Layer, sizes: Sequence[int], spread: float | None = None
) -> Chain:
    """From the body's output through layers of these sizes, with ReLU between them."""
    width = activations.features(layer) if layer.bound is None else layer.width
    modules = Chain(Linear(rngs, width, sizes[0], spread, layer.tiling()))
    for inputs, outputs in itertools.pairwise(sizes):
        modules.extend([nn.ReLU(inplace=True), Linear(rngs, inputs, outputs, spread)])
    return modules


class QNetwork(nn.Module):
    """Action values, and an auxiliary task's predictions from the same representation."""

    def __init__(self, rngs: Generators, config: DQN, env: Env, auxiliary: int) -> None:
        super().__init__()
        self.actions = actions = spaces.flatdim(env.action_space)
        self.tiling = config.layer.tiling()
        encoder: list[nn.Module] = []
        inputs = spaces.flatdim(env.observation_space)
        if config.encoder == "embedding":
            encoder, inputs = [Embedding(rngs, inputs, EMBEDDING)], EMBEDDING
        elif config.encoder == "convolution":
            self.palette = env.get_wrapper_attr("palette")
            encoder, inputs = [convolutions.Convolutions(rngs, self.palette)], convolutions.OUTPUTS
        paper = config.init == "paper"
        hidden = body(rngs, [inputs, *config.before], config.layer, paper)
        self.body = Chain(*encoder, *hidden)
        self.values = head(rngs, config.layer, [*config.after, actions], 0.003 if paper else None)
        if config.auxiliary == "successor":  # it has the source's two heads
            self.auxiliary = head(rngs, config.layer, [auxiliary, auxiliary])
            self.next_image = head(rngs, config.layer, [convolutions.OUTPUTS])
            self.next_image.extend([nn.ReLU(inplace=True), Decoder(rngs)])
        elif auxiliary:
            self.auxiliary = head(rngs, config.layer, [*AUXILIARY_HIDDEN, auxiliary])
        self.weights = list(self.parameters())  # finding them anew would slow every step

    def features(self, z: Tensor) -> Tensor:
        """The representation, from the body's output."""
        return fta(z, self.tiling) if self.tiling else z

    @torch.inference_mode()
    def greedy(self, observations: np.ndarray) -> np.ndarray:
        """Each seed's best action for its one observation."""
        z = self.body(torch.from_numpy(observations[:, None]))
        return self.values(z).numpy()[:, 0].argmax(-1)

    @torch.inference_mode()
    def sparsity(self, observations: Tensor) -> dict[str, list[float]]:
        """Per seed, the figures of `fta_core.diagnose`, for ReLU as well as for FTA."""
        z, n = self.body(observations), observations.shape[1]
        counts = (self.features(z).abs() > Report.ACTIVE).sum(1)
        found = {
            "instance_sparsity": counts.sum(1) / n,
            "overlap_sparsity": (counts * (counts - 1)).sum(1) / (n * (n - 1)),
        }
        if self.tiling:
            found["out_of_range"] = (overflow(z, self.tiling) > 0).sum((1, 2)) / z[0].numel()
        return {name: values.tolist() for name, values in found.items()}
