"""What people use today: the paper's formula in plain framework operations, and two packages."""

import importlib.metadata
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from fta_core import Tiling

Function = Callable[[Any], Any]


def formula(
    tiling: Tiling, asarray: Function, relu: Function, like: Callable[..., Any]
) -> Function:
    """1 − I_η(max(c − z, 0) + max(z − δ − c, 0)) on ``(batch, d)``; ``like`` casts a mask."""
    c, delta, eta = asarray(tiling.edges[:-1].astype(np.float32)), tiling.delta, tiling.eta

    def activation(z: Any) -> Any:
        x = z[..., None]
        d = relu(c - x) + relu(x - delta - c)
        return 1 - (like(d <= eta, d) * d + like(d > eta, d))

    return activation


def torch_formula(tiling: Tiling, device: str = "cpu", dtype: Any = None) -> Function:
    import torch

    tiled = formula(
        tiling,
        lambda c: torch.tensor(c, device=device, dtype=dtype),
        torch.relu,
        lambda mask, d: mask.to(d.dtype),
    )
    return lambda z: tiled(z).flatten(-2)


def jax_formula(tiling: Tiling, dtype: Any = None) -> Function:
    import jax

    tiled = formula(
        tiling,
        lambda c: jax.numpy.asarray(c, dtype),
        jax.nn.relu,
        lambda mask, d: mask.astype(d.dtype),
    )
    return lambda z: tiled(z).reshape(len(z), -1)


def tensorflow_formula(tiling: Tiling) -> Function:
    import tensorflow as tf

    tiled = formula(tiling, np.asarray, tf.nn.relu, lambda mask, d: tf.cast(mask, d.dtype))
    return lambda z: tf.reshape(tiled(z), (-1, z.shape[1] * tiling.tiles))


def by_hand(tiling: Tiling, xp: Any, fuse: Function = lambda f: f) -> Callable[[Any, Any], Any]:
    """The formula and its gradient for NumPy and CuPy, which have no autodiff."""
    c, delta, eta = xp.asarray(tiling.edges[:-1], "float32"), tiling.delta, tiling.eta

    @fuse
    def tiles(x: Any, c: Any) -> Any:
        d = xp.maximum(c - x, 0) + xp.maximum(x - delta - c, 0)
        return 1 - ((d <= eta) * d + (d > eta))

    @fuse
    def terms(x: Any, c: Any, grad: Any) -> Any:
        below, above = c - x, x - delta - c
        return grad * ((below > 0) & (below <= eta)) - grad * ((above > 0) & (above <= eta))

    def step(z: Any, grad: Any) -> Any:
        x = z[..., None]
        return tiles(x, c).reshape(grad.shape), terms(x, c, grad.reshape(*z.shape, -1)).sum(-1)

    return step


def packages(tiling: Tiling) -> dict[str, Function]:
    """The torch modules of labml-nn and fuzzy-tiling-activation."""
    labml = load("labml-nn", "labml_nn/activations/fta/__init__.py")
    pypi = load("fuzzy-tiling-activation", "fta/torch.py")
    return {
        "labml-nn": labml.FTA(tiling.low, tiling.high, tiling.delta, tiling.eta),
        "fuzzy-tiling-activation": pypi.FTA(tiling.high, tiling.eta, "raw", None, tiling.tiles),
    }


def load(distribution: str, file: str) -> Any:
    """One file of a package, which then needs none of its other dependencies."""
    path = str(importlib.metadata.distribution(distribution).locate_file(file))
    spec = importlib.util.spec_from_file_location(distribution, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
