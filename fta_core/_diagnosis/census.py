"""Count how a matrix of inputs falls on the tiles, with the CPU kernel or without."""

import numpy as np

from .. import _reference
from .._backends.numpy import NUMPY
from .._backends.operations import choose
from .._kernels.cpu import loader
from .._kernels.cpu.runtime.launch import NUMPY_HOST
from .._plain import by_row
from .._sparse import windows
from .._table import Table
from .._types import Impl
from ..data._examples import PART


def census(z: np.ndarray, table: Table, impl: Impl = "auto") -> dict[str, np.ndarray]:
    """By output, the examples "inside" its tile and those for which it is "active".

    Also, by input, the tiles that are "sloped" there, and some outputs that include the "lowest".
    """
    if kernels := choose(impl, loader.activation, NUMPY_HOST):
        return kernels.census(z, table)
    outputs, step = z.shape[1] * table.layout.k, max(1, PART // (z.shape[1] * table.layout.width))
    inside, active, sloped, lowest = np.zeros(outputs), np.zeros(outputs), [], [0.0]
    for start in range(0, len(z), step):
        x = by_row(np, z[start : start + step], table, 1)
        with NUMPY.scope(z):
            j, tiles = windows(NUMPY, x, table)
            values, holds, is_active, has_slope = _reference.roles(np, x, tiles)
        columns = j.reshape(len(x), z.shape[1], -1) + np.arange(0, outputs, table.layout.k)[:, None]
        inside += np.bincount(columns.ravel(), holds.ravel(), outputs)
        active += np.bincount(columns.ravel(), is_active.ravel(), outputs)
        sloped.append(has_slope.sum(-1).reshape(len(x), -1))
        lowest.append(np.nanmin(values, initial=0))
    found = {"inside": inside, "active": active, "sloped": np.vstack(sloped)}
    return found | {"lowest": np.array(lowest)}
