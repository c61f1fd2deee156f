"""The library's entry points, set up for a case."""

from functools import partial
from typing import Any

import fta_core

from .cases import Case
from .libraries import Subject, need


def tiling_of(case: Case) -> Any:
    tilings = [fta_core.Tiling(*t) for t in case.tilings]  # type: ignore[arg-type]
    return tilings[0] if len(tilings) == 1 else tilings


def core(case: Case, impl: Any = "auto") -> Subject:
    options = dict(tiling=tiling_of(case), axis=case.axis, flatten=case.flatten, impl=impl)
    if case.closed:
        return Subject(partial(fta_core.ta, closed=case.closed, **options))
    return Subject(partial(fta_core.fta, **options), partial(fta_core.fta_vjp, **options))


def _layer(fuzzy: Any, hard: Any, case: Case) -> Any:
    t = case.tilings[0]
    if case.closed:
        return hard(t.low, t.high, t.tiles, case.closed, case.axis)
    return fuzzy(*t, axis=case.axis)


def module(case: Case) -> Subject:
    adapter = need("fta_adapters.torch")
    return Subject(_layer(adapter.FTA, adapter.TA, case))


def exported(case: Case) -> Subject:
    export, layer = need("torch.export").export, module(case).function
    return Subject(lambda z: export(layer, (z,)).module()(z))


def layer(case: Case) -> Subject:
    adapter = need("fta_adapters.keras")
    built = _layer(adapter.FTALayer, adapter.TALayer, case)
    built.build(case.shape)
    return Subject(built)


reference, kernel = partial(core, impl="reference"), partial(core, impl="kernel")
