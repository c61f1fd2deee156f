"""torch's fused AdamW kernel, called directly: `torch.optim` would add a fifth to a DQN step."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Adam:
    def __init__(
        self, parameters: Iterable[Tensor], rate: float, decay: float = 0, amsgrad: bool = False
    ) -> None:
        self.parameters, self.step = list(parameters), torch.zeros(())
        self.rate, self.decay, self.amsgrad = rate, decay, amsgrad
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.peaks = [torch.zeros_like(p) for p in self.parameters if amsgrad]

    def minimize(self, loss: Tensor) -> None:
        grads = [grad.contiguous() for grad in torch.autograd.grad(loss, self.parameters)]
        steps = [self.step.add_(1)] * len(grads)
        with torch.no_grad():
            torch._fused_adamw_(
                self.parameters, grads, self.means, self.squares, self.peaks, steps,
                lr=self.rate, beta1=0.9, beta2=0.999, eps=1e-8,
                weight_decay=self.decay, amsgrad=self.amsgrad, maximize=False,
            )  # fmt: skip
