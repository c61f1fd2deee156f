"""Forward + backward under ``jax.jit`` on the CPU, in float32, with η = δ."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fta_core import Tiling, fta, fta_matmul

from . import peers
from .activation import SIZES, problems
from .measure import Rows, Step, race

FUSED = [(64, 64, 20, 4), (1, 256, 64, 256), (256, 256, 20, 256), (1024, 256, 64, 256)]


def step(function: Callable[..., Any], grad: Any, *inputs: Any) -> Step:
    import jax

    @jax.jit
    def both(grad: Any, *inputs: Any) -> Any:
        out, pull = jax.vjp(function, *inputs)
        return out, pull(grad)

    arrays = jax.device_put((grad, *inputs))
    return lambda: jax.block_until_ready(both(*arrays))


def activation() -> Rows:
    """JAX, µs"""

    def steps(tiling: Tiling, z: Any, grad: Any) -> dict[str, Step]:
        return {
            "fta": step(lambda z: fta(z, tiling), grad, z),
            "formula": step(peers.jax_formula(tiling), grad, z),
        }

    return {label: race(steps(*problem)) for label, *problem in problems(SIZES)}


def fused() -> Rows:
    """JAX: batch, d, k, out; µs"""
    import jax

    def steps(batch: int, d: int, k: int, out: int, *seeds: int) -> dict[str, Step]:
        rng, tiling = np.random.default_rng(0), Tiling(-1, 1, k)
        shapes = (batch, out), (batch, d), (d * k, out)
        grad, z, weight = (rng.standard_normal((*seeds, *shape), np.float32) for shape in shapes)
        formula = peers.jax_formula(tiling)
        contenders = {
            "fta_matmul": lambda z, weight: fta_matmul(z, weight, tiling),
            "formula, then a product": lambda z, weight: formula(z) @ weight,
        }
        return {
            name: step(jax.vmap(function) if seeds else function, grad, z / 2, weight)
            for name, function in contenders.items()
        }

    rows = {str(size)[1:-1]: race(steps(*size)) for size in FUSED}
    return rows | {"64, 64, 20, 4 under vmap over 20 seeds": race(steps(*FUSED[0], 20))}
