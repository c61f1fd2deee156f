"""All reading of what earlier releases stored. docs/formats.md says what each one wrote."""

from typing import Any

from . import _state
from ._state import State

Attributes = dict[str, Any]


class Recipe:
    """In pickles of 0.2 and 0.3, the ``tiles``, ``eta`` and ``ramp`` of a layer without bounds."""


class Settings:
    """In pickles of 0.3, a layer's ``spec`` and ``on_edges``."""


def pop_module_state(old: Attributes) -> State:
    """Take the state out of the attributes of a torch module that 0.1, 0.2 or 0.3 pickled."""
    for cache in "_assigned", "_trial", "_seen", "_stamp", "_is_unchanged", "_was_fitted":
        old.pop(cache, None)
    settings, recipe = old.pop("_settings", None), old.pop("_recipe", None)
    tiling = old.pop("tiling", None) or old.pop("_spec", None)
    closed = old.pop("closed", None) or old.pop("_closed", None)
    if settings is not None:
        closed = settings.spec.closed
    for_edges = recipe and _state.built(**vars(recipe), closed=closed).spec
    if settings is not None:
        return State(settings.spec, settings.on_edges, for_edges)
    if tiling is None:
        return State(for_edges, True, for_edges)
    return State(_state.built(tiling=tiling, closed=closed).spec, False, for_edges)


def is_empty_record(entry: object) -> bool:
    """0.2 saved a checksum alone as the record of a torch layer that it had never adapted."""
    return getattr(entry, "shape", None) == (8,)


def in_place_of_an_empty_record(state: State) -> State:
    """A layer with given bounds keeps them. Any other is to be adapted again."""
    return _state.without_bounds(state) if state.can_adapt else state


def check_weight_without_record(shape: tuple[int, ...]) -> None:
    """0.1 saved no record, so only the shape of its weight tells FTALinear from nn.Linear."""
    if len(shape) == 2 and shape[0] == shape[1] > 1:
        raise ValueError(
            f"it is missing, so the {shape[0]}×{shape[1]} weight is ambiguous. If an nn.Linear "
            "saved it, load it into one and call FTALinear.from_modules. If an FTALinear of "
            "fta-core 0.1 did, give this layer the same tiling and load "
            "`model.state_dict() | saved`."
        )


def transformer_attributes(old: Attributes) -> Attributes:
    """An FTATransformer had no ``missing``. In 0.2, it had uniform tiles on the raw columns."""
    if "tiling_" in old:
        old = old | {"_tiling": old["tiling_"], "edges_": None, "gaps_": None}
    return {"missing": "seen"} | old
