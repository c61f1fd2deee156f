"""DataFrames and Series of pandas, Polars, PyArrow and the like, which narwhals reads for us."""

import decimal
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

Frame = Any  # narwhals'
Column = Any


def as_frame(data: object) -> Frame | None:
    """A table or a single column as a narwhals DataFrame. Anything else gives None."""
    if not any(hasattr(data, name) for name in ("collect_schema", "iloc", "to_frame", "to_pylist")):
        return None  # without loading narwhals
    import narwhals

    found = narwhals.from_native(data, allow_series=True, pass_through=True)
    if isinstance(found, narwhals.Series):
        return found.to_frame()
    if isinstance(found, narwhals.LazyFrame):
        return found.collect()
    return found if isinstance(found, narwhals.DataFrame) else None


def is_column(data: object) -> bool:
    import narwhals

    return narwhals.dependencies.is_into_series(data)


def order_of(columns: Sequence[object], wanted: Sequence[object]) -> list[int]:
    """Where each wanted column is. The two must have the same names."""
    if unmatched := set(columns) ^ set(wanted):
        listed = ", ".join(sorted(map(repr, unmatched))[:8])
        raise ValueError(f"the batches have different columns: only some have {listed}")
    places = {name: place for place, name in enumerate(columns)}
    return [places[name] for name in wanted]


def to_matrix(frame: Frame) -> np.ndarray:
    """The numbers, with NaN for missing values. Integers stay so only if all columns are whole."""
    columns = [_to_vector(column) for column in frame.iter_columns()]
    if not columns:
        return np.empty((len(frame), 0))
    if not all(column.dtype.kind in "iu" for column in columns):
        columns = [x if x.dtype.kind == "f" else x.astype(np.float64) for x in columns]
    return np.stack(columns, axis=1)


def _to_vector(column: Column) -> np.ndarray:
    import narwhals

    dtype = column.dtype
    if dtype.is_float() or (dtype.is_integer() and not column.null_count()):
        return column.to_numpy()
    if dtype.is_numeric() or dtype == narwhals.Boolean:
        return column.cast(narwhals.Float64).to_numpy()

    is_missing = column.is_null().to_numpy()
    vector = np.full(len(column), np.nan)
    if is_missing.all():
        return vector
    if dtype in (narwhals.Object, narwhals.Unknown):  # such as booleans with a None among them
        present = column.drop_nulls().to_list()
        if all(isinstance(x, numbers.Real | np.bool_ | decimal.Decimal) for x in present):
            vector[~is_missing] = present
            return vector
    remedy = "give it in a unit such as days" if dtype.is_temporal() else "encode it"
    raise TypeError(
        f"column {column.name!r} holds {dtype}, not real numbers: {remedy}, or leave it out"
    )
