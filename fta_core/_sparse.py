"""The activation as indices and values."""

from . import _reference
from ._activation import features_last
from ._arrays import cast, shape
from ._backends.generic import Backend
from ._backends.operations import choose
from ._backends.registry import backend_of
from ._plain import by_row, like_input, look_up
from ._reference import Tiles
from ._spec import Tilings, as_spec
from ._table import EDGES, ORIGIN, SCALE, Table, all_tiles, window_start
from ._types import Array, Impl


def fta_sparse(z: Array, tiling: Tilings, impl: Impl = "auto") -> tuple[Array, Array]:
    """``fta(z, tiling)`` as column indices and values, from which to make a sparse matrix.

    Args:
        z: ``(…, d)``, as in `fta`.
        tiling: A `Tiling`; a list of them, each applied to every feature; or a `Spec`.
        impl: ``"auto"``, ``"reference"`` or ``"kernel"``, as in `fta`.

    Returns:
        The indices and the values, each ``(…, d·tiling.max_active)``. Indices rise strictly along
        the last axis, and every column that is left out is 0. Some of the values are 0 too. A NaN
        input makes only its own values NaN, where `fta` has NaN in all k tiles.

    Example:
        >>> from fta_core import Tiling, fta_sparse
        >>> fta_sparse([0.35], Tiling(0, 1, tiles=10))
        (array([2, 3, 4, 5]), array([0.95, 1.  , 0.95, 0.  ]))
    """
    spec, backend = as_spec(tiling), backend_of(z)
    with backend.scope(z):
        xp, z = backend.xp, backend.floating(z)
        inputs, table = features_last(backend, z, spec, -1), backend.table(spec, z)
        if kernels := choose(impl, backend.sparse_kernels, inputs):
            indices, values = kernels.sparse(inputs, table)
            return indices, cast(xp, values, z.dtype)
        x, width = by_row(xp, inputs, table, 1), table.layout.width
        j, tiles = windows(backend, x, table)
        columns = inputs.shape[-1] * spec.tiles if isinstance(inputs.shape[-1], int) else 0
        if str(j.dtype).endswith("int32") and columns > 2**31:
            raise ValueError(
                f"{columns:,} columns are too many for 32-bit indices: in JAX, set jax_enable_x64"
            )
        values = like_input(xp, _reference.values(xp, x, tiles), inputs, width)
        starts = backend.arange(shape(xp, values)[-1], z) // width * spec.tiles
        return xp.reshape(j, shape(xp, values)) + starts, cast(xp, values, z.dtype)


def windows(backend: Backend, x: Array, table: Table) -> tuple[Array, Tiles]:
    """The numbers of the tiles in each input's window, and those tiles. x is ``(…, rows, 1)``."""
    xp, (rows, layout) = backend.xp, table
    origin, scale = rows[:, ORIGIN : ORIGIN + 1], rows[:, SCALE : SCALE + 1]
    first = window_start(xp, x, origin, scale, xp.ones_like(origin) * (layout.k - layout.width))
    j = backend.arange(layout.width, x)
    j = j + xp.astype(first, j.dtype)
    at = xp.reshape(backend.arange(layout.rows, x), (-1, 1)) * rows.shape[1] + EDGES + j
    left, right = (look_up(xp, rows, at + side) for side in (0, 1))
    return j, Tiles(left, right, *all_tiles(table)[2:])
