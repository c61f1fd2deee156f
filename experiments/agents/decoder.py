"""The maze's decoder: two transposed convolutions with ReLU, from 1,024 numbers to an image."""

import torch
from torch import Tensor, nn

from .convolutions import CHANNELS, KERNEL, SECOND
from .layers import Generators, uniform


class Decoder(nn.Module):
    """It mirrors the encoder. The weights start as torch's do."""

    def __init__(self, rngs: Generators) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in CHANNELS[:0:-1], CHANNELS[1::-1]:
            spread = (outputs * KERNEL**2) ** -0.5
            self.weights.append(uniform(rngs, spread, inputs, outputs, KERNEL, KERNEL))
            self.biases.append(uniform(rngs, spread, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        """``(seeds, batch, height, width, colour)``."""
        images = []
        for seed, x in enumerate(inputs.unflatten(-1, (SECOND, SECOND, -1))):
            x = x.permute(0, 3, 1, 2)
            for weight, bias, stride in zip(self.weights, self.biases, (2, 1), strict=True):
                x = torch.conv_transpose2d(x, weight[seed], bias[seed], stride, stride).relu_()
            images.append(x.permute(0, 2, 3, 1))
        return torch.stack(images)
