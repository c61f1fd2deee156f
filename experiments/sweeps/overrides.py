"""``--set FIELD=VALUE``: change any field of a suite's configurations."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_origin, get_type_hints

import pydantic

from ..agents.config import DDPG, DQN, OML, Config, Forgetting, Layer
from . import jobs
from .suites import Setup


def apply(
    setups: Sequence[Setup], assignments: Sequence[str], agents: Sequence[str] = ()
) -> list[Setup]:
    """The set-ups with these changes, which each agent's name then shows.

    A change that cannot affect an agent would store the same runs under a new name, and one that
    gives it another activation would store another agent's. Either is refused for the ``agents``
    that the user has named. With none named, such agents are left out.
    """
    if not assignments:
        return list(setups)
    parsed = [_parse(setups[0].config, text) for text in assignments]
    if twice := [name for name, count in Counter(name for name, _ in parsed).items() if count > 1]:
        raise ValueError(f"--set has {twice[0]} twice. Run one command for each value.")
    changes = dict(sorted(parsed))
    shown = " ".join(f"{name}={_text(value)}" for name, value in changes.items())
    own = {name: value for name, value in changes.items() if "." not in name}
    of_layer = {name.removeprefix("layer."): x for name, x in changes.items() if "." in name}
    kept: dict[tuple[str, Config], Setup] = {}  # set-ups that differed only there become one
    refusals = {}
    for setup in sorted(setups, key=lambda setup: not setup.chosen):
        layer = dataclasses.replace(setup.config.layer, **of_layer)  # type: ignore[arg-type]
        config = dataclasses.replace(setup.config, layer=layer, **own)  # type: ignore[arg-type]
        if why := _refusal(setup, config, changes):
            refusals[setup] = why
        else:
            new = setup._replace(agent=f"{setup.agent} {shown}", config=config)
            kept.setdefault((new.agent, config), new)
    return _unless_refused(list(kept.values()), refusals, agents)


def _refusal(setup: Setup, new: Config, fields: Iterable[str]) -> str | None:
    idle, before, after = new.idle_fields(), _activation(setup.config), _activation(new)
    if before != after and (before, after) != ("ReLU", new.layer.activation):
        return f"{', '.join(fields)} would give {setup.family} {after} in place of {before}"
    if field := next((name for name in fields if name in idle), None):
        return f"{field} cannot affect {setup.family}, as {idle[field]}"
    return None


def _activation(config: Config) -> str:
    if config.layer.bound is not None:
        return "FTA"
    if getattr(config, "elephant", None):
        return "the elephant"
    return config.layer.activation or "ReLU"


def _unless_refused(
    kept: list[Setup], refusals: dict[Setup, str], agents: Sequence[str]
) -> list[Setup]:
    suitable = list(dict.fromkeys(setup.family for setup in kept))
    left_out = {s.family: why for s, why in refusals.items() if s.family not in suitable}
    for agent, why in left_out.items():
        if agent in agents or not (kept or agents):
            others = f". It suits {', '.join(suitable)}." if suitable else ""
            raise ValueError(f"--set {why}{others}")
        if not agents:
            print(f"Left out: {why}")
    return kept


def try_out(setup: Setup) -> None:
    """Train for a few steps, as values that are each allowed may not go together."""
    config = dataclasses.replace(setup.config, steps=2)
    if isinstance(config, DQN | DDPG):
        config = dataclasses.replace(config, random_steps=1)
    elif isinstance(config, Forgetting):  # every value is tried, since some may not be allowed
        config = dataclasses.replace(config, rates=config.rates[:1], tuning_seeds=1)
    elif isinstance(config, OML):
        config = dataclasses.replace(config, rates=config.rates[:1], tuning_seeds=1, streams=1)
    try:
        jobs.train(config, [0])
    except Exception as error:
        raise ValueError(f"{setup.agent} cannot run on {setup.task}: {error}") from error


def _parse(config: Config, assignment: str) -> tuple[str, object]:
    hints = get_type_hints(type(config), include_extras=True)
    hints |= {f"layer.{n}": x for n, x in get_type_hints(Layer, include_extras=True).items()}
    del hints["layer"]
    name, equals, text = assignment.partition("=")
    if name not in hints or not equals:
        raise ValueError(
            f"--set takes FIELD=VALUE, got {assignment}; choose from {', '.join(hints)}"
        )
    value: object = None if text.lower() == "none" else text
    if get_origin(get_type_hints(type(config)).get(name)) is tuple:
        value = text.split(",") if text else []
    adapter = pydantic.TypeAdapter(hints[name], config={"allow_inf_nan": False})
    try:
        return name, adapter.validate_python(value)
    except pydantic.ValidationError as error:
        raise ValueError(f"--set {assignment}: {error.errors()[0]['msg']}") from error


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
