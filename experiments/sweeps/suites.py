"""The suites: which agents meet which tasks, at each budget."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ..agents import auxiliary
from ..agents.config import DQN, Config, Drift, Forgetting, Layer

BUDGETS = "smoke", "standard", "paper"
T = TypeVar("T")


class Setup(NamedTuple):
    """One curve of a report. A task is one of its panels."""

    task: str
    agent: str
    config: Config
    seeds: int = 1  # at its budget
    chosen: bool = True  # if not, it only has to agree with what a folder already holds

    @property
    def family(self) -> str:
        """The agent's name without what `--set` adds."""
        return self.agent.split()[0]


class Choices(NamedTuple):
    """A budget, and what the user wants in place of its own values."""

    budget: str
    steps: int | None = None
    envs: Sequence[str] = ()
    auxiliaries: Sequence[str] = ()

    def pick(self, smoke: T, standard: T, paper: T) -> T:
        return (smoke, standard, paper)[BUDGETS.index(self.budget)]


PAPER_STEPS = {
    "MountainCar-v0": 400_000,
    "CartPole-v1": 400_000,
    "Acrobot-v1": 200_000,
    "LunarLander-v3": 500_000,
}
# At the standard budget, for the agents that the headline claims compare.
MORE_SEEDS = {"DQN": 10, "DQN-FTA": 10, "LN-ReLU": 10, "LN-FTA-3": 10, "LN-FTA-3-continuous": 20}


def _classic(choices: Choices, env: str, layer: Layer, standard_steps: int = 100_000) -> DQN:
    steps = choices.steps or choices.pick(40, standard_steps, PAPER_STEPS.get(env, 400_000))
    limit = 2_000 if env in ("MountainCar-v0", "MountainCar") else None
    return DQN(
        env,
        layer,
        steps=steps,
        episode_steps=choices.pick(15, limit, limit),
        random_steps=min(5_000, steps // 4),
        evaluate_every=min(choices.pick(20, 2_500, 1_000), max(1, steps // 2)),
    )


def control(choices: Choices) -> Iterator[Setup]:
    published = {"DQN": Layer(), "DQN-Large": Layer(1280), "DQN-FTA": Layer(bound=20)}
    added = {
        "DQN-FTA-1": Layer(bound=1),
        "LN-ReLU": Layer(norm=True),
        "LN-FTA-3": Layer(bound=3, norm=True),
        "LN-FTA-3-continuous": Layer(bound=3, ramp="continuous", norm=True),
    }
    for env in choices.envs or PAPER_STEPS:
        for agent, layer in (published | added).items():
            config = _classic(choices, env, layer)
            yield Setup(env, agent, config, choices.pick(2, MORE_SEEDS.get(agent, 5), 20))
            if agent in published:
                every = choices.pick(10, 1_000, 1_000)
                config = replace(config, target_every=every)
                yield Setup(env, f"{agent}+target", config, choices.pick(2, 5, 20))


def bounds(choices: Choices) -> Iterator[Setup]:
    for env in choices.envs or ["LunarLander-v3"]:
        for ramp in "paper", "continuous":
            for bound in 0.1, 1, 10, 100:
                config = _classic(choices, env, Layer(bound=bound, ramp=ramp), 60_000)
                yield Setup(f"{env}, {ramp} ramp", f"FTA-{bound}", config, choices.pick(2, 5, 20))


def taxi(choices: Choices) -> Iterator[Setup]:
    episodes = choices.pick(4, 6_000, 10_000)
    for agent, layer in {"FTA": Layer(50, 1, tiles=10), "ReLU": Layer(50)}.items():
        config = DQN(
            "Taxi-v4",
            layer,
            encoder="embedding",
            before=(50,),
            init="torch",
            steps=choices.steps or 100 * episodes,
            episodes=None if choices.steps else episodes,
            episode_steps=100,
            random_steps=128,
            epsilon_decay=10_000,
            evaluate_every=None,
            batch=128,
            buffer=100_000,
            loss="huber",
            learning_rate=1e-3,
            weight_decay=0.01,
            amsgrad=True,
            target_every=choices.pick(2, 100, 100),
            target_unit="episodes",
        )
        yield Setup(config.env, agent, config, choices.pick(2, 5, 20))


def maze(choices: Choices) -> Iterator[Setup]:
    layers = {"FTA": Layer(32, 2, eta=0.4), "ReLU": Layer(32), "ReLU-640": Layer(640)}
    every: tuple[str, ...] = "none", *auxiliary.TASKS
    batch, episodes = choices.pick(4, 128, 128), choices.pick(4, 1_000, 4_500)
    for second_head in None, *auxiliary.TASKS:
        task = second_head or "none"
        for agent, layer in layers.items():
            standard = {"FTA": every, "ReLU": ("none",), "ReLU-640": ()}[agent]
            chosen = choices.auxiliaries or choices.pick(every, standard, every)
            config = DQN(
                "experiments:FTAMaze-v1",
                layer,
                encoder="convolution",
                before=(),
                after=(64, 64),
                init="torch",
                auxiliary=second_head,
                steps=choices.steps or 100 * episodes,
                episodes=None if choices.steps else episodes,
                streak=100,
                episode_steps=choices.pick(10, 100, 100),
                random_steps=batch,
                epsilon=0.05,
                epsilon_decay=20_000,
                evaluate_every=None,
                batch=batch,
                weight_decay=0.01,
                amsgrad=True,
                target_every=1,
                target_rate=0.005,
            )
            seeds = choices.pick(2, 5 if task == "none" else 1, 5)
            yield Setup(task, agent, config, seeds, task in chosen)


def drift(choices: Choices) -> Iterator[Setup]:
    layers = {"FTA": Layer(40, 1, 40, 1 / 40), "ReLU-50": Layer(50), "ReLU-200": Layer(200)}
    steps = choices.steps or choices.pick(80, 20_000, 20_000)
    rates = 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2
    for agent, layer in layers.items():
        for rate in choices.pick(rates[::4], rates, rates):
            yield Setup(f"rate {rate:g}", agent, Drift(layer, rate, steps), choices.pick(2, 5, 20))


def forgetting(choices: Choices) -> Iterator[Setup]:
    tiled, rates = Layer(bound=3, norm=True), (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3)
    for stream in "permuted", "classes":
        base = Forgetting(stream, tiled, rates, tuning_seeds=choices.pick(1, 3, 10))
        base = replace(base, steps=choices.steps or choices.pick(4, base.steps, base.steps))
        agents = {
            "FTA": base,
            "FTA-SparseAdam": replace(base, optimizer="sparse-adam", rates=rates[:6]),
            "ReLU": replace(base, layer=Layer()),
            "ReLU-1280": replace(base, layer=Layer(1280)),
            "LN-ReLU": replace(base, layer=Layer(norm=True)),
            "Elephant-1280": replace(base, layer=Layer(1280, norm=True), elephant=0.2),
        }
        for agent, config in agents.items():
            yield Setup(stream, agent, config, choices.pick(2, 20, 20))


SUITES = {suite.__name__: suite for suite in (control, bounds, taxi, maze, drift, forgetting)}
