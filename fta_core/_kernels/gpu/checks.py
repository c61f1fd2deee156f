"""What a GPU kernel makes sure of before it is given addresses."""

from ..._arrays import check_shape, dtype_name, working
from ..._table import Table
from ..._types import Array
from ..interface import table_shape, tiled_shape


def check_arrays(z: Array, grad: Array | None, table: Table) -> None:
    check_shape("the table", table.rows, table_shape(z.shape, table.layout))
    if dtype_name(table.rows) != working(z):
        raise TypeError(f"z of type {z.dtype} does not fit a table of type {table.rows.dtype}")
    if grad is not None:
        check_shape("grad", grad, tiled_shape(z.shape, table.layout))
    for x in table.rows, grad:
        if x is not None and x.device != z.device:
            raise ValueError(f"z is on {z.device}, but another array is on {x.device}")
