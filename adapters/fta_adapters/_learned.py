"""Move what a fused layer and its optimizer have learned along with its edges. Nothing writes."""

from typing import Any, NamedTuple

import numpy as np

from fta_core import refit_weights, tile_position
from fta_core.data import Examples, to_numpy

from ._state import State

Tensor = Any  # of the framework
Writes = list[tuple[Tensor, np.ndarray]]  # each tensor, and the numbers that it is to get

# Running averages of the gradient, in Keras and in torch. On new ground they start from 0, so that
# the tile learns fast. Other state is copied, since a 0 would stop Rprop and make Ftrl NaN.
AVERAGES = {"momentum", "velocity", "velocity_hat", "norm", "average_gradient"}
AVERAGES |= {"momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf"}
AVERAGES |= {"square_avg", "grad_avg"}


class Learned(NamedTuple):
    """All that has a row for each tile."""

    weights: list[tuple[Tensor, Tensor | None]]  # the weight and the bias, and any average of them
    moments: list[tuple[str, Tensor]]  # the optimizer's, with their names


def moved(learned: Learned, old: State, new: State, examples: Examples) -> Writes:
    """What keeps the layer's function as it was, once its edges are the new ones."""
    assert new.edges is not None
    before: Any = old.edges if old.on_edges else old.spec
    writes: Writes = []
    for weight, bias in learned.weights:
        rows, shifted = refit_weights(
            to_numpy(weight), bias, before, new.edges, new.spec, gaps=new.gaps, data=examples
        )
        writes += [(weight, rows)] if bias is None else [(weight, rows), (bias, to_numpy(shifted))]
    rows, is_covered = _rows_before(old.edges_or_bounds, new.edges)
    for name, x in learned.moments:
        writes.append((x, np.where(is_covered | (name not in AVERAGES), to_numpy(x)[rows], 0)))
    return writes


def _rows_before(old: Any, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each new tile, the row of the old tile nearest its middle, and whether that held it."""
    tiles, middles = new.shape[1] - 1, (new[:, :-1] / 2 + new[:, 1:] / 2).T
    held = tile_position(middles, old).astype(int).clip(max=tiles - 1)
    held = np.where((old == new).all(1), np.arange(tiles)[:, None], held)
    is_covered = (old[..., 0] <= middles) & (middles <= old[..., -1])
    return (held + tiles * np.arange(len(new))).T.ravel(), is_covered.T.reshape(-1, 1)
