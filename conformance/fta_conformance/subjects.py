"""The library's entry points, set up for a case."""

from functools import partial
from typing import Any

import numpy as np

import fta_core
from fta_core._backends.registry import backend_of
from fta_core._diagnosis.census import census
from fta_core._kernels.interface import Wanted

from .cases import Case, direction_at
from .libraries import Subject, need


def tiling_of(case: Case) -> Any:
    tilings = [fta_core.Tiling(*t) for t in case.tilings]  # type: ignore[arg-type]
    return tilings[0] if len(tilings) == 1 else tilings


def core(case: Case, impl: fta_core.Impl = "auto") -> Subject:
    tiling = tiling_of(case)
    if case.edges:
        position = partial(
            fta_core.tile_position, axis=case.axis, gaps=case.gaps or None, impl=impl
        )
        return Subject(position if case.form == "learned" else partial(position, edges=case.edges))
    if case.form == "census":
        table = fta_core.Spec(tiling).table(case.dtype)
        return Subject(lambda z: _counts(census(z, table, impl)))
    if case.form == "tangent":
        spec = fta_core.Spec(tiling)
        vjp = partial(_tangent_vjp, spec, impl) if case.weight else None
        return Subject(partial(_tangent, spec, impl), vjp)
    if case.form == "rows":
        return Subject(partial(_product, tiling, impl), partial(_rows_made_dense, tiling, impl))
    if case.bias:
        return Subject(
            partial(fta_core.fta_linear, tiling=tiling, impl=impl),
            lambda z, weight, _, grad: fta_core.fta_matmul_vjp(z, weight, grad, tiling, impl),
        )
    if case.weight:
        pair = fta_core.fta_matmul, fta_core.fta_matmul_vjp
        return Subject(*(partial(f, tiling=tiling, impl=impl) for f in pair))
    if case.form == "sparse":
        return Subject(partial(fta_core.fta_sparse, tiling=tiling, impl=impl))
    options = dict(tiling=tiling, axis=case.axis, flatten=case.flatten)
    if case.form == "overflow":
        return Subject(partial(fta_core.overflow, **options))
    options["impl"] = impl
    if case.closed:
        return Subject(partial(fta_core.ta, closed=case.closed, **options))
    return Subject(partial(fta_core.fta, **options), partial(fta_core.fta_vjp, **options))


def _tangent(spec: fta_core.Spec, impl: fta_core.Impl, z: Any, weight: Any = None) -> Any:
    """No public function has this mode, which only derivatives call."""
    backend = backend_of(z)
    with backend.scope(z):
        table, direction = backend.table(spec, z), direction_at(backend.xp, z)
        if weight is None:
            return backend.forward(z, table, impl, direction)
        return backend.linear(z, weight, None, table, impl, direction)


def _tangent_vjp(spec: fta_core.Spec, impl: fta_core.Impl, z: Any, weight: Any, grad: Any) -> Any:
    backend = backend_of(z)
    with backend.scope(z):
        xp, table, wanted = backend.xp, backend.table(spec, z), Wanted(z=False)
        found = backend.linear_backward(z, weight, grad, table, impl, wanted, direction_at(xp, z))
        return xp.zeros_like(z), xp.astype(found.weight, weight.dtype)


def _counts(found: dict[str, np.ndarray]) -> np.ndarray:
    """In the order of `verify_census`."""
    parts = found["inside"], found["active"], found["sloped"], found["lowest"].min()
    return np.concatenate(parts, axis=None)


def _product(tiling: Any, impl: fta_core.Impl, z: Any, weight: Any) -> Any:
    has_autodiff = not isinstance(z, np.ndarray)
    return fta_core.fta_linear(z, weight, None, tiling, impl, sparse=has_autodiff)


def _rows_made_dense(tiling: Any, impl: fta_core.Impl, z: Any, weight: Any, grad: Any) -> Any:
    dz, (indices, values) = fta_core.fta_matmul_vjp(z, weight, grad, tiling, impl, sparse=True)
    assert (np.diff(indices) > 0).all(), "the indices do not rise"
    dw = np.zeros(weight.shape, values.dtype)
    dw[indices] = values
    return dz, dw


def _edges_and_gaps(case: Case) -> list[np.ndarray]:
    dtype = "float64" if case.dtype == "float64" else "float32"
    return [np.array(case.edges, dtype), np.array(case.gaps or [0] * len(case.edges), dtype)]


def _layer(fuzzy: Any, hard: Any, case: Case, **options: Any) -> Any:
    if case.edges:
        kind = partial(hard, closed=case.closed) if case.closed else fuzzy
        return kind(tiles=case.tilings[0].tiles, axis=case.axis, **options)
    if case.closed:
        return hard.from_tiling(tiling_of(case), closed=case.closed, axis=case.axis)
    return fuzzy.from_tiling(tiling_of(case), axis=case.axis)


def _activation_module(case: Case) -> Any:
    adapter = need("fta_adapters.torch")
    built = _layer(adapter.FTA, adapter.TA, case)
    if case.edges:
        edges, gaps = map(need("torch").from_numpy, _edges_and_gaps(case))
        built.load_state_dict({"edges": edges, "gaps": gaps})
    return built


def module(case: Case) -> Subject:
    adapter = need("fta_adapters.torch")
    if not case.weight:
        return Subject(lambda z: _activation_module(case).to(z.device)(z))
    fused = adapter.FTALinear(
        case.shape[-1], case.weight[-1], bias=case.bias, tiling=tiling_of(case)
    )
    call, names = need("torch.func").functional_call, ("weight", "bias")
    return Subject(
        lambda z, *parameters: call(fused, dict(zip(names, parameters, strict=False)), z)
    )


def exported(case: Case) -> Subject:
    export, built = need("torch.export").export, _activation_module(case)
    return Subject(lambda z: export(built.to(z.device), (z,)).module()(z))


def bare_module(case: Case) -> Subject:
    return Subject(_activation_module(case).eval())


def layer(case: Case) -> Subject:
    adapter = need("fta_adapters.keras")
    if case.weight:
        options = {"use_bias": case.bias, "dtype": case.dtype, "tiling": tiling_of(case)}
        fused = adapter.FTADense(case.weight[-1], **options)
        fused.build(case.shape)
        return Subject(lambda z, *weights: fused.stateless_call(weights, [], z)[0])
    policy = "float64" if case.dtype == "float64" else "float32"
    built = _layer(adapter.FTALayer, adapter.TALayer, case, dtype=policy)
    if len(case.shape) == 1:  # which Keras would take for a batch of scalars
        built.axis = -1
        built.build((1, *case.shape))
        return Subject(lambda z: built(z[None])[0])
    built.build(case.shape)
    built.set_weights(_edges_and_gaps(case) if case.edges else [])
    return Subject(built)


reference, kernel = partial(core, impl="reference"), partial(core, impl="kernel")
