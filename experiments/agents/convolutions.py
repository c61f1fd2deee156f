"""The maze's encoder: two convolutions with ReLU, from an image to 1,024 numbers.

The maze's images differ only around the agent, so nearly every patch of a batch is a repeat. Each
distinct patch is convolved once and the results are looked up, which gives `torch.conv2d`'s values.
"""

import functools

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from ..envs.maze import AGENT, EMPTY, Palette, agent_cells
from .layers import Generators, Linear

KERNEL = 4
CHANNELS = 3, 32, 16
OUTPUTS = 8 * 8 * CHANNELS[2]


def _distinct(grids: np.ndarray, stride: int, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct patches of these grids of numbers, and the grids of the patches' own numbers.

    Within a patch, numbers are one higher, and 0 is padding.
    """
    padded = np.pad(grids + 1, [(0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, (KERNEL, KERNEL), (1, 2))[:, ::stride, ::stride]
    patches, numbers = np.unique(windows.reshape(-1, KERNEL**2), axis=0, return_inverse=True)
    return patches, numbers.reshape(windows.shape[:3])


@functools.cache
def _tables(palette: Palette) -> tuple[np.ndarray, ...]:
    """Each layer's patches, and for each place of the agent, the second layer's grid of them."""
    agents = np.eye(EMPTY.size, dtype=bool).reshape(-1, *EMPTY.shape)
    first, grids = _distinct(np.where(agents, AGENT, EMPTY), 1, 1)
    colours = np.array([(0, 0, 0), *palette], np.float32) / 255
    return colours[first].reshape(len(first), -1), *_distinct(grids, 2, 2)


class Convolutions(nn.Module):
    def __init__(self, rngs: Generators, palette: Palette) -> None:
        super().__init__()
        self.palette = palette
        self.first = Linear(rngs, KERNEL**2 * CHANNELS[0], CHANNELS[1])
        self.second = Linear(rngs, KERNEL**2 * CHANNELS[1], CHANNELS[2])

    def forward(self, images: Tensor) -> Tensor:
        pixels, patches, grids = _tables(self.palette)
        places = agent_cells(images.numpy(), self.palette)
        inputs = torch.from_numpy(pixels).to(self.first.weight).expand(len(images), -1, -1)
        hidden, outputs = functional.pad(self.first(inputs).relu_(), (0, 0, 1, 0)), []
        for seed, rows in enumerate(hidden):
            needed, numbers = np.unique(grids[places[seed]], return_inverse=True)
            inputs = _look_up(rows, patches[needed])
            found = torch.addmm(self.second.bias[seed], inputs, self.second.weight[seed]).relu_()
            outputs.append(_look_up(found, numbers))
        return torch.stack(outputs)


def _look_up(rows: Tensor, numbers: np.ndarray) -> Tensor:
    return rows.index_select(0, torch.from_numpy(numbers.ravel())).view(len(numbers), -1)
