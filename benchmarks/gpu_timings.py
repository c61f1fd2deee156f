"""The activation on a GPU against the formula, and against the card's own fill and copy rates."""

import itertools
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fta_conformance.libraries import CuPy, Jax, Torch
from fta_core import Tiling, fta, fta_vjp

from . import peers
from .activation import torch_step
from .in_jax import step as jax_step
from .measure import Step, race

TILING, SHAPES, CALLS = Tiling(-1, 1), [(64, 64), (16384, 1024)], 10


def by_events(steps: dict[str, Step], event: Any, elapsed_ms: Any) -> dict[str, float]:
    """Median microseconds per call, between CUDA events around `CALLS` calls."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _, (name, step) in itertools.product(range(8), steps.items()):
        start, end = event(), event()
        start.record()
        for _ in range(CALLS):
            step()
        end.record()
        end.synchronize()
        times[name].append(elapsed_ms(start, end) * 1000 / CALLS)
    return {name: statistics.median(laps[1:]) for name, laps in times.items()}  # the first compiles


def in_torch() -> dict[str, Any]:
    torch = Torch("cuda").torch
    event = partial(torch.cuda.Event, enable_timing=True)
    rows, rates = {}, {}
    for dtype, shape in itertools.product([torch.float32, torch.bfloat16], SHAPES):
        torch.compiler.reset()
        z = torch.randn(shape, device="cuda", dtype=dtype) / 2
        grad = torch.randn_like(out := fta(z, TILING))
        eager = peers.torch_formula(TILING, "cuda", dtype)
        contenders = {
            "fta": partial(fta, tiling=TILING, impl="kernel"),
            "formula": eager,
            "compiled formula": torch.compile(eager, dynamic=False),
        }
        label = f"{shape[0]}×{shape[1]} {str(dtype).removeprefix('torch.')}"
        forward: dict[str, Step] = {name: partial(f, z) for name, f in contenders.items()}
        forward |= {"fill": partial(out.fill_, 1), "copy": partial(out.copy_, grad)}
        both = {name: torch_step(f, z.clone(), grad) for name, f in contenders.items()}
        rows[f"{label}, forward"] = times = by_events(forward, event, torch.cuda.Event.elapsed_time)
        rows[f"{label}, forward + backward"] = by_events(both, event, torch.cuda.Event.elapsed_time)
        rates[label] = {name: out.nbytes / times[name] / 1e3 for name in ("fta", "fill", "copy")}
    return {"device": torch.cuda.get_device_name(), "microseconds": rows, "GB/s written": rates}


def in_cupy() -> dict[str, Any]:
    cupy, rows = CuPy().cupy, {}
    for batch, d in SHAPES:
        z = cupy.random.standard_normal((batch, d), "float32") / 2
        grad = cupy.random.standard_normal((batch, d * TILING.tiles), "float32")
        steps: dict[str, Step] = {
            "fta + fta_vjp": partial(lambda z, g: (fta(z, TILING), fta_vjp(z, g, TILING)), z, grad),
            "formula": partial(peers.by_hand(TILING, cupy), z, grad),
            "formula under cupy.fuse": partial(peers.by_hand(TILING, cupy, cupy.fuse), z, grad),
            "fta alone": partial(fta, z, TILING),
            "fill": partial(cupy.empty_like(grad).fill, 1),
        }
        rows[f"{batch}×{d} float32"] = by_events(steps, cupy.cuda.Event, cupy.cuda.get_elapsed_time)
    return {"microseconds": rows}


def in_jax() -> dict[str, Any]:
    """JAX keeps its stream to itself, so it is timed by the clock, waiting for each call."""
    library, rows = Jax("gpu"), {}
    rng = np.random.default_rng(0)
    for batch, d in SHAPES:
        z = rng.standard_normal((batch, d), np.float32) / 2
        grad = library.jax.numpy.ones((batch, d * TILING.tiles), "float32")
        contenders: dict[str, Any] = {
            "fta": partial(fta, tiling=TILING),
            "formula": peers.jax_formula(TILING),
        }
        steps = {f"{name} under jax.jit": jax_step(f, grad, z) for name, f in contenders.items()}
        rows[f"{batch}×{d} float32"] = race(steps)
    return {"microseconds": rows}


PARTS: dict[str, Callable[[], Any]] = {
    "torch timings": in_torch,
    "CuPy timings": in_cupy,
    "JAX timings": in_jax,
}
