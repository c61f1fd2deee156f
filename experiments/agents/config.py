"""Everything that decides a run's numbers, apart from its seed."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fta_core import Ramp, Tiling

# The annotations are the limits of what `--set` accepts.
Share = Annotated[float, Field(ge=0, le=1)]
Auxiliary = Literal["reward", "virtual-1", "virtual-5", "reconstruction", "successor"]


@dataclass(frozen=True)
class Layer:
    """The hidden layer under test: FTA on [−bound, bound], or else ReLU or another activation."""

    width: PositiveInt = 64
    bound: PositiveFloat | None = None
    tiles: PositiveInt = 20
    eta: NonNegativeFloat | None = None  # None is the width of a tile
    ramp: Ramp = "paper"
    norm: bool = False  # a LayerNorm with no learned scale, just before the activation
    activation: str | None = None  # "module:Class", a torch module that takes the place of ReLU

    def tiling(self) -> Tiling | None:
        if self.bound is None:
            return None
        return Tiling(-self.bound, self.bound, self.tiles, self.eta, self.ramp)

    def idle_fields(self) -> dict[str, str]:
        """Those that change nothing, given the others, and why."""
        if self.bound is None:
            of_fta = "layer.bound", "layer.tiles", "layer.eta", "layer.ramp"
            return _because("it has no FTA", *of_fta)
        return _because("it has FTA in place of ReLU", "layer.activation")


@dataclass(frozen=True)
class DQN:
    """A DQN agent on an environment. The defaults are those of the paper's control tasks."""

    env: str
    layer: Layer = Layer()

    # The network: encoder → `before` (ReLU) → `layer` → `after` (ReLU) → action values.
    encoder: Literal["flatten", "embedding", "convolution"] = "flatten"
    before: tuple[PositiveInt, ...] = (64,)
    after: tuple[PositiveInt, ...] = ()
    init: Literal["paper", "torch"] = "paper"  # paper: Glorot, biases 0, the last in ±0.003
    auxiliary: Auxiliary | None = None
    auxiliary_weight: NonNegativeFloat = 1  # of that task's loss

    # The weights of two penalties: the sums of the layer's outputs' sizes, and of their squares.
    l1: PositiveFloat | None = None
    l2: PositiveFloat | None = None

    # A run ends at the first of these.
    steps: PositiveInt = 100_000
    episodes: PositiveInt | None = None
    streak: PositiveInt | None = None  # episodes in a row that end in a terminal state

    episode_steps: PositiveInt | None = None  # None keeps the environment's own time limit
    random_steps: NonNegativeInt = 5_000  # before the first update
    epsilon: Share = 0.1
    epsilon_decay: PositiveInt | None = None  # the time constant of a decay from 1, in steps
    evaluate_every: PositiveInt | None = 1_000  # steps between evaluation episodes
    evaluation_epsilon: Share = 0.05

    gamma: Share = 0.99
    bootstrap_terminal: bool = False  # whether a terminal state has a value, like any other
    batch: PositiveInt = 64
    buffer: PositiveInt = 1_000_000
    loss: Literal["squared", "huber"] = "squared"
    learning_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0
    amsgrad: bool = False
    gradient_clip: PositiveFloat | None = None  # the greatest size of each number of a gradient

    # Every so often the target network moves `target_rate` of the way to the online one.
    target_every: PositiveInt | None = None  # None is no target network
    target_unit: Literal["updates", "episodes"] = "updates"
    target_rate: Share = 1

    def idle_fields(self) -> dict[str, str]:
        found = self.layer.idle_fields()
        if self.auxiliary is None:
            found |= _because("it has no auxiliary task", "auxiliary_weight")
        if self.evaluate_every is None:
            found |= _because("it is never evaluated", "evaluation_epsilon")
        if self.target_every is None:
            found |= _because("it has no target network", "target_unit", "target_rate")
        return found


@dataclass(frozen=True)
class DDPG:
    """Stable-Baselines3's DDPG. The layer is the critic's last, and the actor has only ReLU."""

    env: str
    layer: Layer = Layer(100)
    before: tuple[PositiveInt, ...] = (200,)  # ReLU layers

    steps: PositiveInt = 30_000
    episode_steps: PositiveInt | None = None  # None keeps the environment's own time limit
    random_steps: NonNegativeInt = 1_000  # before the first update
    noise: NonNegativeFloat = 0.2  # the deviation of each step of an Ornstein-Uhlenbeck process
    evaluate_every: PositiveInt = 500  # steps between evaluation episodes, which have no noise

    gamma: Share = 0.99
    batch: PositiveInt = 64
    buffer: PositiveInt = 1_000_000
    learning_rate: PositiveFloat = 1e-3
    target_rate: Share = 1  # how far the targets move at each update: 1 is no target network

    def idle_fields(self) -> dict[str, str]:
        return self.layer.idle_fields()


@dataclass(frozen=True)
class Drift:
    """Online regression of sin(2πx²), at each difficulty: 0 is independent samples."""

    layer: Layer
    learning_rate: PositiveFloat
    steps: PositiveInt = 20_000
    difficulties: Annotated[tuple[Share, ...], Field(min_length=1)] = (0, 0.5, 0.8, 0.9, 0.98)
    hold: PositiveInt = 50  # steps between moves of the inputs' mean

    def idle_fields(self) -> dict[str, str]:
        return self.layer.idle_fields()


@dataclass(frozen=True)
class Forgetting:
    """Digits one at a time, task after task, with no replay."""

    stream: Literal["permuted", "classes"]  # each task has its own order of pixels, or two classes
    layer: Layer
    rates: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]  # to choose from
    elephant: PositiveFloat | None = None  # the width a of 1 / (1 + |x/a|⁴), in place of ReLU
    optimizer: Literal["sgd", "sparse-adam"] = "sgd"
    tuning_seeds: PositiveInt = 3  # which choose the settings, and are never reported
    steps: PositiveInt = 1_347  # the most examples of a task; this is all of them
    threshold: float = 0  # subtracted from the input of any activation but FTA

    # One more setting to choose, beside the rate, and the values to choose it from.
    tuned: Literal["layer.bound", "elephant", "threshold"] | None = None
    values: tuple[float, ...] = ()

    def with_value(self, value: float) -> "Forgetting":
        """With this value for the setting that is tuned."""
        if self.tuned == "layer.bound":
            return replace(self, layer=replace(self.layer, bound=value))
        return replace(self, **{self.tuned: value}) if self.tuned else self  # type: ignore[arg-type]

    def idle_fields(self) -> dict[str, str]:
        found = self.layer.idle_fields()
        if self.layer.bound is not None:
            found |= _because("it has FTA in place of ReLU", "elephant", "threshold")
        elif self.elephant is not None:
            found |= _because("it has the elephant in place of ReLU", "layer.activation")
        if self.tuned is None:
            return found | _because("it tunes only its rate", "values")
        if self.tuned in found:
            found |= _because(found[self.tuned], "tuned", "values")
        return found | _because("it tunes that setting, unless you add tuned=none", self.tuned)


@dataclass(frozen=True)
class OML:
    """Ten sine waves in turn, with no replay. A linear head on the layer learns them by SGD."""

    layer: Layer
    meta: bool  # whether the representation is meta-learned first, and then stays as it is

    # To choose from: the head's rate, and the representation's. That is Adam's rate in
    # meta-learning, or else its rate of SGD on the stream.
    rates: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
    body_rates: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)]
    tuning_seeds: PositiveInt = 2  # which choose them, and are never reported

    before: tuple[PositiveInt, ...] = (64, 64)  # ReLU layers
    steps: PositiveInt = 1_000  # of meta-learning, each on a new stream
    updates: PositiveInt = 5  # on each wave
    batch: PositiveInt = 8
    streams: PositiveInt = 20  # that score a seed

    def idle_fields(self) -> dict[str, str]:
        own = {} if self.meta else _because("it is not meta-learned", "steps")
        return self.layer.idle_fields() | own


Config = DQN | DDPG | Drift | Forgetting | OML


def _because(reason: str, *fields: str) -> dict[str, str]:
    return dict.fromkeys(fields, reason)
