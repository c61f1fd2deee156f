"""The suites: which agents meet which tasks, at each budget."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ..agents import auxiliary
from ..agents.config import DDPG, DQN, OML, Config, Drift, Forgetting, Layer

BUDGETS = "smoke", "standard", "paper"
T = TypeVar("T")


class Setup(NamedTuple):
    """One curve of a report. A task is one of its panels."""

    task: str
    agent: str
    config: Config
    seeds: int = 1  # at its budget
    chosen: bool = True  # if not, it only has to agree with what a folder already holds
    smoke: bool = False  # whether it is too short for its results to mean anything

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
RADIAL_BASIS = "experiments.agents.activations:RadialBasis"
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
            is_close = env == "CartPole-v1" and agent in ("DQN", "DQN-FTA")  # so it needs the most
            seeds = 20 if is_close else MORE_SEEDS.get(agent, 5)
            yield Setup(env, agent, config, choices.pick(2, seeds, 20))
            if agent in published:
                every = choices.pick(10, 1_000, 1_000)
                config = replace(config, target_every=every)
                yield Setup(env, f"{agent}+target", config, choices.pick(2, 5, 20))
        wide = _classic(choices, env, published["DQN-Large"])
        rivals = {
            "DQN-L1": replace(wide, l1=0.001),
            "DQN-L2": replace(wide, l2=0.001),
            "DQN-RBF": replace(wide, layer=Layer(activation=RADIAL_BASIS)),
        }
        for agent, config in rivals.items():
            yield Setup(env, agent, config, choices.pick(2, 5, 20))


def bounds(choices: Choices) -> Iterator[Setup]:
    for env in choices.envs or ["LunarLander-v3"]:
        for ramp in "paper", "continuous":
            for bound in 0.1, 1, 10, 100:
                config = _classic(choices, env, Layer(bound=bound, ramp=ramp), 60_000)
                yield Setup(f"{env}, {ramp} ramp", f"FTA-{bound}", config, choices.pick(2, 5, 20))


def continuous(choices: Choices) -> Iterator[Setup]:
    layers = {
        "DDPG": Layer(100),
        "DDPG-FTA": Layer(100, bound=3, ramp="continuous", norm=True),  # FTATD3Policy's defaults
        "DDPG-LN": Layer(100, norm=True),  # a control for the LayerNorm in those
    }
    steps = choices.steps or choices.pick(20, 30_000, 1_000_000)
    for env in choices.envs or ["Pendulum-v1", "InvertedPendulum-v5"]:
        for agent, layer in layers.items():
            config = DDPG(
                env,
                layer,
                steps=steps,
                episode_steps=choices.pick(10, None, None),
                random_steps=min(choices.pick(1_000, 1_000, 5_000), steps // 4),
                evaluate_every=min(choices.pick(10, 500, 1_000), max(1, steps // 2)),
            )
            seeds = choices.pick(2, 5, 10)
            yield Setup(env, agent, config, seeds)
            if agent != "DDPG-LN":
                yield Setup(env, f"{agent}+target", replace(config, target_rate=0.005), seeds)


def taxi(choices: Choices) -> Iterator[Setup]:
    episodes = choices.pick(4, 6_000, 10_000)
    for agent, layer in {"FTA": Layer(50, 1, tiles=10), "ReLU": Layer(50)}.items():
        config = DQN(
            "Taxi-v4",
            layer,
            encoder="embedding",
            before=(50,),
            init="torch",
            steps=choices.steps or 102 * episodes,
            episodes=None if choices.steps else episodes,
            episode_steps=102,
            random_steps=128,
            epsilon_decay=400,
            evaluate_every=None,
            batch=128,
            buffer=10_000,
            loss="huber",
            learning_rate=1e-3,
            weight_decay=0.01,
            amsgrad=True,
            gradient_clip=100,
            target_every=choices.pick(2, 25, 25),
            target_unit="episodes",
        )
        yield Setup(config.env, agent, config, choices.pick(2, 20, 20))


MAZE_LAYERS = {"FTA": Layer(32, 2, eta=0.4), "ReLU": Layer(32), "ReLU-640": Layer(640)}


def _maze(choices: Choices, layer: Layer, standard_episodes: int) -> DQN:
    batch, episodes = choices.pick(4, 128, 128), choices.pick(4, standard_episodes, 4_500)
    return DQN(
        "experiments:FTAMaze-v1",
        layer,
        encoder="convolution",
        before=(),
        after=(64, 64),
        init="torch",
        steps=choices.steps or 100 * episodes,
        episodes=None if choices.steps else episodes,
        streak=100,
        episode_steps=choices.pick(10, 100, 100),
        random_steps=batch,
        epsilon=0.05,
        epsilon_decay=20_000,
        evaluate_every=None,
        bootstrap_terminal=True,
        batch=batch,
        weight_decay=0.01,
        amsgrad=True,
        target_every=1,
        target_rate=0.005,
    )


def maze(choices: Choices) -> Iterator[Setup]:
    for second_head in None, *auxiliary.TASKS:
        task, weight = second_head or "none", auxiliary.WEIGHTS[second_head] if second_head else 1
        for agent, layer in MAZE_LAYERS.items():
            config = _maze(choices, layer, 2_500)
            config = replace(config, auxiliary=second_head, auxiliary_weight=weight)
            if task == "successor":  # whose gradients are large enough for the source's clip to act
                config = replace(config, gradient_clip=100)
            seeds = choices.pick(2, 3 if second_head and agent != "FTA" else 5, 5)
            in_budget = choices.pick(True, agent != "ReLU-640", True)
            chosen = task in choices.auxiliaries if choices.auxiliaries else in_budget
            yield Setup(task, agent, config, seeds, chosen)


def maze_terminal(choices: Choices) -> Iterator[Setup]:
    """An ablation: the goal has no value, as is usual for a terminal state."""
    for agent in "FTA", "ReLU":
        config = replace(_maze(choices, MAZE_LAYERS[agent], 1_000), bootstrap_terminal=False)
        yield Setup("none", agent, config, choices.pick(2, 5, 5))


def drift(choices: Choices) -> Iterator[Setup]:
    layers = {"FTA": Layer(40, 1, 40, 1 / 40), "ReLU-50": Layer(50), "ReLU-200": Layer(200)}
    steps = choices.steps or choices.pick(80, 20_000, 20_000)
    rates = 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2
    for agent, layer in layers.items():
        for rate in choices.pick(rates[::4], rates, rates):
            yield Setup(f"rate {rate:g}", agent, Drift(layer, rate, steps), choices.pick(2, 5, 20))


# Units under FTA, and under another activation, which give networks of about the same parameters.
FORGETTING_WIDTHS = {"small": (64, 226), "large": (362, 1280)}
FORGETTING_RATES = {
    "permuted": (3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1),
    "classes": (1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1),
}
FORGETTING_VALUES: dict[str, dict[str, tuple[float, ...]]] = {  # of each agent's own setting
    "permuted": {
        "FTA": (0.375, 0.75, 1.5, 3, 6, 12),
        "ReLU": (-1, 0, 1, 1.5, 2, 3),
        "Elephant": (0.05, 0.1, 0.2, 0.4, 0.8, 1.6),
    },
    "classes": {
        "FTA": (0.09375, 0.1875, 0.375, 0.75, 1.5, 3, 6, 12),
        "ReLU": (-2, -1, 0, 0.5, 1, 1.5, 2, 3),
        "Elephant": (0.0125, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6),
    },
}


def forgetting(choices: Choices) -> Iterator[Setup]:
    for stream, rates in FORGETTING_RATES.items():
        for size, (tiled, plain) in FORGETTING_WIDTHS.items():
            base = Forgetting(
                stream,  # type: ignore[arg-type]
                Layer(plain, norm=True),
                choices.pick(rates[2:4], rates, rates),
                tuning_seeds=choices.pick(1, 3, 10),
                steps=choices.steps or choices.pick(4, Forgetting.steps, Forgetting.steps),
            )
            agents = {
                "FTA": replace(base, layer=Layer(tiled, 3, norm=True), tuned="layer.bound"),
                "ReLU": replace(base, tuned="threshold"),
                "Elephant": replace(base, elephant=0.2, tuned="elephant"),
            }
            for agent, config in agents.items():
                values = FORGETTING_VALUES[stream][agent]
                config = replace(config, values=choices.pick(values[2:4], values, values))
                yield Setup(f"{stream}, {size}", agent, config, choices.pick(2, 20, 20))


# Each pair has the same number of parameters, and every agent has 6 × 4 trials.
OML_LAYERS = {"ReLU": Layer(170, norm=True), "FTA": Layer(132, 3, ramp="continuous", norm=True)}
OML_RATES = 0.002, 0.003, 0.0045, 0.007, 0.01, 0.015  # close, as errors fall until SGD diverges
OML_BODY_RATES = {False: (0, 1e-3, 1e-2, 0.1), True: (3e-4, 1e-3, 3e-3, 1e-2)}


def oml(choices: Choices) -> Iterator[Setup]:
    for meta, body_rates in OML_BODY_RATES.items():
        for agent, layer in OML_LAYERS.items():
            config = OML(layer, meta, OML_RATES, body_rates)
            if choices.budget == "smoke":
                config = OML(layer, meta, OML_RATES[:2], body_rates[:1], 1, updates=1, streams=1)
            if meta:
                config = replace(config, steps=choices.steps or choices.pick(2, 1_000, 20_000))
            yield Setup("sines", "OML-" * meta + agent, config, choices.pick(2, 10, 10))


SUITES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (control, bounds, continuous, taxi, maze, maze_terminal, drift, forgetting, oml)
}
