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
    if case.weight:
        pair = fta_core.fta_matmul, fta_core.fta_matmul_vjp
        return Subject(*(partial(f, tiling=tiling_of(case), impl=impl) for f in pair))
    options = dict(tiling=tiling_of(case), axis=case.axis, flatten=case.flatten, impl=impl)
    if case.closed:
        return Subject(partial(fta_core.ta, closed=case.closed, **options))
    return Subject(partial(fta_core.fta, **options), partial(fta_core.fta_vjp, **options))


def _layer(fuzzy: Any, hard: Any, case: Case) -> Any:
    if case.closed:
        return hard.from_tiling(tiling_of(case), closed=case.closed, axis=case.axis)
    return fuzzy.from_tiling(tiling_of(case), axis=case.axis)


def module(case: Case) -> Subject:
    adapter = need("fta_adapters.torch")
    if not case.weight:
        return Subject(_layer(adapter.FTA, adapter.TA, case))
    fused = adapter.FTALinear.from_tiling(case.shape[-1], case.weight[-1], tiling_of(case), False)
    call = need("torch.func").functional_call
    return Subject(lambda z, weight: call(fused, {"weight": weight}, z))


def exported(case: Case) -> Subject:
    export, layer = need("torch.export").export, module(case).function
    return Subject(lambda z: export(layer, (z,)).module()(z))


def layer(case: Case) -> Subject:
    adapter = need("fta_adapters.keras")
    if case.weight:
        options = {"units": case.weight[-1], "use_bias": False, "dtype": case.dtype}
        fused = adapter.FTADense.from_tiling(tiling_of(case), **options)
        fused.build(case.shape)
        return Subject(lambda z, kernel: fused.stateless_call([kernel], [], z)[0])
    built = _layer(adapter.FTALayer, adapter.TALayer, case)
    built.build(case.shape)
    return Subject(built)


reference, kernel = partial(core, impl="reference"), partial(core, impl="kernel")
