"""Regress on sine waves that come in turn, with or without a representation meta-learned for it.

The method is OML, of Javed and White (arXiv 1905.12588). Several *members* train side by side and
share nothing: each is a seed with a rate for its head.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from fta_core import fta_matmul

from . import activations
from .adam import Adam
from .config import OML
from .forgetting import TUNING
from .layers import Generators
from .network import body

WAVES, TESTED = 10, 16  # the waves of a stream, and the new examples of each that score it


class Examples(NamedTuple):
    """``(members, examples, …)``, wave after wave."""

    x: Tensor  # a number from −5 to 5, and which wave it is, one-hot
    y: Tensor


def stream(rngs: Generators, per_wave: int) -> tuple[Examples, Examples]:
    """New waves for each member: examples to learn from, and examples to be scored on."""
    waves = np.array([rng.uniform((0.1, 0), (5, np.pi), (WAVES, 2)) for rng in rngs])

    def examples(count: int) -> Examples:
        which = np.arange(WAVES).repeat(count)
        x = np.array([rng.uniform(-5, 5, len(which)) for rng in rngs])
        y = waves[:, which, 0] * np.sin(x + waves[:, which, 1])
        inputs = np.dstack([x, np.broadcast_to(np.eye(WAVES)[which], (*x.shape, WAVES))])
        return Examples(torch.tensor(inputs).float(), torch.tensor(y).float()[..., None])

    return examples(per_wave), examples(TESTED)


class Members:
    """A representation each, and a linear head that starts every stream at 0."""

    def __init__(self, config: OML, seeds: Sequence[Sequence[int]], rates: Sequence[float]) -> None:
        self.config, self.rates = config, torch.tensor(rates)[:, None, None]
        self.rngs = [np.random.default_rng(seed) for seed in seeds]
        self.test_rngs = [rng.spawn(1)[0] for rng in self.rngs]  # the same for every agent
        self.body = body(self.rngs, [1 + WAVES, *config.before], config.layer, glorot=False)
        self.tiling = config.layer.tiling()
        self.head = torch.zeros(len(seeds), activations.features(config.layer), 1).requires_grad_()

    def errors(self, z: Tensor, head: Tensor, y: Tensor) -> Tensor:
        """Each member's mean squared error, from its representation's inputs z."""
        predicted = fta_matmul(z, head, self.tiling) if self.tiling else z @ head
        return (predicted - y).square().mean((1, 2))

    def meta_learn(self, rate: float, advance: Callable[[], None]) -> None:
        """Descend the error that is left after the head alone has learned a stream."""
        config, adam = self.config, Adam(self.body.parameters(), rate)
        for _ in range(config.steps):
            (seen, new), head = stream(self.rngs, config.updates * config.batch), self.head
            batches = (x.split(config.batch, 1) for x in (self.body(seen.x), seen.y))
            for z, y in zip(*batches, strict=True):
                (grad,) = torch.autograd.grad(
                    self.errors(z, head, y).sum(), head, create_graph=True
                )
                head = head - self.rates * grad
            adam.minimize(self.errors(self.body(new.x), head, new.y).sum())
            advance()

    def learn_online(self, body_rate: float) -> np.ndarray:
        """The error on all waves of a new stream after each wave, by member. No weight is kept."""
        config, found = self.config, []
        seen, new = stream(self.test_rngs, config.updates * config.batch)
        weights: dict[str, Tensor] = dict(self.body.named_parameters())
        head = self.head
        for step, (x, y) in enumerate(zip(*(a.split(config.batch, 1) for a in seen), strict=True)):
            loss = self.errors(functional_call(self.body, weights, x), head, y).sum()
            of_head, *grads = torch.autograd.grad(loss, [head, *weights.values()])
            head = _stepped(head, self.rates * of_head)
            pairs = zip(weights.items(), grads, strict=True)
            weights = {name: _stepped(w, body_rate * grad) for (name, w), grad in pairs}
            if (step + 1) % config.updates == 0:
                with torch.no_grad():
                    z = functional_call(self.body, weights, new.x)
                    found.append(self.errors(z, head, new.y))
        return torch.stack(found, 1).numpy()


def _stepped(weight: Tensor, step: Tensor) -> Tensor:
    return (weight.detach() - step).requires_grad_()


def train(
    config: OML, seeds: Sequence[int], progress: Callable[[float], None] = lambda done: None
) -> list[dict[str, list]]:
    """Choose the two rates with the least final error on the tuning seeds, then run ``seeds``."""
    done = 0

    def advance() -> None:
        nonlocal done
        progress((done := done + 1) / config.steps / (len(config.body_rates) + 1))

    def run(members: Members, body_rate: float) -> tuple[np.ndarray, float]:
        start = time.process_time()
        if config.meta:
            members.meta_learn(body_rate, advance)
        seconds, online_rate = time.process_time() - start, 0 if config.meta else body_rate
        errors = [members.learn_online(online_rate) for _ in range(config.streams)]
        return np.mean(errors, 0), seconds

    keys = [(seed, TUNING) for _ in config.rates for seed in range(config.tuning_seeds)]
    rates = np.repeat(config.rates, config.tuning_seeds).tolist()
    finals = [run(Members(config, keys, rates), rate)[0][:, -1] for rate in config.body_rates]
    scores = np.reshape(finals, (-1, config.tuning_seeds)).mean(1, dtype=float)
    row, column = divmod(int(np.nan_to_num(scores, nan=np.inf).argmin()), len(config.rates))
    body_rate, rate = config.body_rates[row], config.rates[column]

    members = Members(config, [(seed,) for seed in seeds], [rate] * len(seeds))
    errors, seconds = run(members, body_rate)
    shared = {
        "learning_rate": [rate],
        "tuned_value": [body_rate],
        "tuning_error": scores.tolist(),
        "parameters": [sum(x[0].numel() for x in (members.head, *members.body.parameters()))],
        "meta_seconds": [seconds / len(seeds)],
    }
    return [{"error": error, **shared} for error in errors.tolist()]
