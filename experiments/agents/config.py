"""Everything that decides a run's numbers, apart from its seed."""

from dataclasses import dataclass
from typing import Literal

from fta_core import Ramp, Tiling


@dataclass(frozen=True)
class Layer:
    """The hidden layer under test: FTA on [−bound, bound], or ReLU if there is no bound."""

    width: int = 64
    bound: float | None = None
    tiles: int = 20
    eta: float | None = None  # None is the width of a tile
    ramp: Ramp = "paper"
    norm: bool = False  # a LayerNorm with no learned scale, just before the activation

    def tiling(self) -> Tiling | None:
        if self.bound is None:
            return None
        return Tiling(-self.bound, self.bound, self.tiles, self.eta, self.ramp)


@dataclass(frozen=True)
class DQN:
    """A DQN agent on an environment. The defaults are those of the paper's control tasks."""

    env: str
    layer: Layer = Layer()

    # The network: encoder → `before` (ReLU) → `layer` → `after` (ReLU) → action values.
    encoder: Literal["flatten", "embedding", "convolution"] = "flatten"
    before: tuple[int, ...] = (64,)
    after: tuple[int, ...] = ()
    init: Literal["paper", "torch"] = "paper"  # paper: Glorot, biases 0, the last in ±0.003
    auxiliary: str | None = None  # a name in auxiliary.TASKS

    # A run ends at the first of these.
    steps: int = 100_000
    episodes: int | None = None
    streak: int | None = None  # episodes in a row that end in a terminal state

    episode_steps: int | None = None  # None keeps the environment's own time limit
    random_steps: int = 5_000  # before the first update
    epsilon: float = 0.1
    epsilon_decay: int | None = None  # the time constant of a decay from 1, in steps
    evaluate_every: int | None = 1_000  # steps between evaluation episodes
    evaluation_epsilon: float = 0.05

    gamma: float = 0.99
    batch: int = 64
    buffer: int = 1_000_000
    loss: Literal["squared", "huber"] = "squared"
    learning_rate: float = 1e-4
    weight_decay: float = 0
    amsgrad: bool = False

    # Every so often the target network moves `target_rate` of the way to the online one.
    target_every: int | None = None  # None is no target network
    target_unit: Literal["updates", "episodes"] = "updates"
    target_rate: float = 1


@dataclass(frozen=True)
class Drift:
    """Online regression of sin(2πx²), at each difficulty: 0 is independent samples."""

    layer: Layer
    learning_rate: float
    steps: int = 20_000
    difficulties: tuple[float, ...] = (0, 0.5, 0.8, 0.9, 0.98)
    hold: int = 50  # steps between moves of the inputs' mean


Config = DQN | Drift
