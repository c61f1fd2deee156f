"""The kernels' interfaces to XLA and TensorFlow are written by hand, so first use checks them."""

import numpy as np

from .. import _plain
from .._kernels.probe import compare, edge_cases
from .._table import Table
from .rule import DIRECTION, GRAD, WEIGHT, Apply


@np.errstate(all="ignore")
def check_on_cpu(apply: Apply, table: Table, outputs: int | None, is_directed: bool) -> None:
    """Raises unless the activation, or a product with so many outputs, matches the reference."""
    (z, one_hot), rng = edge_cases(table), np.random.default_rng(0)
    if outputs is not None:
        z = z[~np.isnan(z).any(1)]  # which would hide everything else
    direction = np.ones_like(z) if is_directed else None
    slopes = _plain.tangent(np, z, np.ones_like(z), table)
    tiles = slopes if is_directed else _plain.forward(np, z, table)
    if outputs is None:
        out, dz = apply((z, direction, None, one_hot), (GRAD, DIRECTION))
        compare("outputs", out, tiles)
        compare("slopes", dz, _plain.backward(np, z, one_hot, table))
        return

    # Sums may run in any order, so each is allowed the rounding of all its terms.
    weight, grad = (rng.random((rows, outputs), z.dtype) for rows in (tiles.shape[1], len(z)))
    dz, dw, out = apply((z, direction, weight, grad), (DIRECTION, WEIGHT, GRAD))
    terms = (slopes * (grad @ weight.T)).reshape(*z.shape, -1)
    rounding = np.finfo(z.dtype).eps * (len(z) + outputs + z.shape[1] * table.layout.width)
    compare("products", out, tiles @ weight, rounding * (abs(tiles) @ weight))
    compare("weight gradients", dw, tiles.T @ grad, rounding * (abs(tiles).T @ grad))
    compare("gradients", dz, terms.sum(-1), rounding * abs(terms).sum(-1))
