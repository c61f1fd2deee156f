"""DataFrames and Series of pandas, Polars, PyArrow and the like, which narwhals reads for us."""

import decimal
import numbers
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


def column_names(data: object) -> list[str] | None:
    """The names of a DataFrame's columns, or None if it is no DataFrame or they are not text.

    Args:
        data: Any data.

    Example:
        >>> import pandas as pd
        >>> from fta_core.data import column_names
        >>> column_names(pd.DataFrame({"age": [31], "height": [1.7]}))
        ['age', 'height']
    """
    frame = as_frame(data)
    names = [] if frame is None or is_column(data) else frame.columns
    return names if names and all(isinstance(name, str) for name in names) else None


class Columns:
    """The columns of the first batch, which every later batch must have too."""

    def __init__(self) -> None:
        self._names: list[str] | None = None
        self._width: int | None = None

    def in_order(self, batch: Any) -> Any:
        """A table, with its columns in the first table's order. Anything else stays as it is."""
        if (frame := as_frame(batch)) is None or is_column(batch):
            return batch
        self._names = self._names or frame.columns
        if frame.columns == self._names:
            return batch
        if unmatched := set(frame.columns) ^ set(self._names):
            listed = ", ".join(sorted(map(repr, unmatched))[:8])
            raise ValueError(f"the batches have different columns: only some have {listed}")
        places = {name: place for place, name in enumerate(frame.columns)}
        return frame[:, [places[name] for name in self._names]].to_native()

    def check_width(self, width: int) -> None:
        if self._width not in (None, width):
            raise ValueError(f"one batch has {self._width} features, and another {width}")
        self._width = width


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
    # These may hold numbers all the same, as do booleans with a None among them.
    if dtype in (narwhals.Object, narwhals.Unknown, narwhals.Categorical, narwhals.Enum):
        present = column.drop_nulls().to_list()
        if all(isinstance(x, numbers.Real | np.bool_ | decimal.Decimal) for x in present):
            vector[~is_missing] = present
            return vector
    remedy = "give it in a unit such as days" if dtype.is_temporal() else "encode it"
    raise TypeError(
        f"column {column.name!r} holds {dtype}, not real numbers: {remedy}, or leave it out"
    )
