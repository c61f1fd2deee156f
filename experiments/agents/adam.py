"""torch's fused AdamW in its functional form, which spares a step the optimizer class's hooks."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Adam:
    def __init__(
        self,
        parameters: Iterable[Tensor],
        rate: float,
        decay: float = 0,
        amsgrad: bool = False,
        clip: float | None = None,
    ) -> None:
        self.parameters = list(parameters)
        self.steps = [torch.zeros(()) for _ in self.parameters]
        self.rate, self.decay, self.amsgrad, self.clip = rate, decay, amsgrad, clip
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.peaks = [torch.zeros_like(p) for p in self.parameters if amsgrad]

    def minimize(self, loss: Tensor) -> None:
        grads = [grad.contiguous() for grad in torch.autograd.grad(loss, self.parameters)]
        with torch.no_grad():
            if self.clip:
                grads = [grad.clamp_(-self.clip, self.clip) for grad in grads]
            adamw(
                self.parameters, grads, self.means, self.squares, self.peaks, self.steps,
                fused=True, lr=self.rate, beta1=0.9, beta2=0.999, eps=1e-8,
                weight_decay=self.decay, amsgrad=self.amsgrad, maximize=False,
            )  # fmt: skip
