"""Read data of any kind into NumPy, a batch at a time. `Tiling.from_data` and `diagnose` use it."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ._arrays import WORKING, check_axis
from ._types import Array

__all__ = ["Data", "batches", "column_names", "examples", "is_stream", "to_numpy"]

Data = Array  # or a DataFrame, or an iterable of batches of either

PART = 1 << 18  # numbers that `examples` yields at a time, unless one example has more

_IRREGULAR = (
    ("numpy.ma", "MaskedArray", "it would lose its mask, so pass z.filled(np.nan)"),
    ("scipy.sparse", "sparray", "FTA tiles zeros too, so pass z.toarray()"),
    ("scipy.sparse", "spmatrix", "FTA tiles zeros too, so pass z.toarray()"),
    ("tensorflow", "SparseTensor", "FTA tiles zeros too, so pass tf.sparse.to_dense(z)"),
    ("tensorflow", "RaggedTensor", "pass z.flat_values, or use tf.ragged.map_flat_values"),
    ("tensorflow.data", "Dataset", "apply FTA to each batch, with dataset.map"),
)


def _is(x: object, module: str, *names: str) -> bool:
    # A library that is not loaded cannot have made x.
    library, *inner = module.split(".")
    found = sys.modules.get(library)
    for part in inner:
        found = vars(found).get(part) if found else None  # getattr could import it
    return any(isinstance(x, getattr(found, name, ())) for name in names)


def to_numpy(z: Array) -> np.ndarray:
    """Any library's array, from any device. A table's missing values become NaN."""
    if _is(z, "pandas", "DataFrame", "Series"):
        return _from_pandas(z)
    if _is(z, "keras", "Variable"):
        return to_numpy(z.value)
    if _is(z, "torch", "Tensor"):
        z = z.resolve_neg()
        return (z.float() if str(z.dtype) == "torch.bfloat16" else z).numpy(force=True)
    if _is(z, "cupy", "ndarray"):
        return z.get()
    if _is(z, "dask.array", "Array"):
        return to_numpy(z.compute())
    _refuse_irregular(z)
    return np.asarray(z)


def _refuse_irregular(z: object) -> None:
    for module, name, remedy in _IRREGULAR:
        if _is(z, module, name):
            raise TypeError(f"{module}'s {type(z).__name__} is no plain, dense array: {remedy}")


def _from_pandas(table: Array) -> np.ndarray:
    frame, types = table.to_frame() if table.ndim == 1 else table, []
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iu" for dtype in frame.dtypes):
        return table.to_numpy()
    for name, column in frame.items():
        dtype = column.convert_dtypes().dtype if column.dtype == object else column.dtype
        if dtype.kind not in "biuf" and column.notna().any():
            raise TypeError(
                f"column {name!r} holds {dtype}, not real numbers: encode it or leave it out"
            )
        types.append(getattr(dtype, "numpy_dtype", dtype) if dtype.kind == "f" else np.float64)
    dtype = np.result_type(*types)
    return table.astype("Float64").to_numpy(dtype, na_value=np.nan)


def column_names(data: Data) -> list[str] | None:
    """A DataFrame's, if they are text."""
    names = list(data.columns) if _is(data, "pandas", "DataFrame") else []
    return names if names and all(isinstance(name, str) for name in names) else None


def is_stream(data: Data) -> bool:
    """Whether ``data`` is an iterable of batches, and not one array or nested lists of numbers."""
    if (
        hasattr(data, "shape")
        or hasattr(data, "__array__")
        or isinstance(data, str | bytes | Mapping)
    ):
        return False
    if isinstance(data, Sequence):
        first = data[0] if data else None
        return hasattr(first[0] if isinstance(first, tuple | list) and first else first, "shape")
    is_dataset = hasattr(data, "__getitem__") and hasattr(data, "__len__")  # as torch has them
    return isinstance(data, Iterable) or is_dataset


def batches(data: Data) -> Iterator[Array]:
    """One array, or the items of a stream. Of a pair such as ``(x, y)``, only the first part."""
    for batch in data if is_stream(data) else [data]:
        yield batch[0] if batch is not data and _is_pair(batch) else batch


def _is_pair(batch: Array) -> bool:
    """As a tf.data.Dataset or a DataLoader yields it. The first part may hold several inputs."""
    if not (isinstance(batch, tuple | list) and batch):
        return False
    first = batch[0]
    if isinstance(batch, list) and isinstance(first, np.ndarray):
        return first.ndim > 1  # a list of vectors is a matrix
    is_array = hasattr(first, "shape") and not isinstance(first, np.generic)
    return is_array or isinstance(first, Mapping) or is_stream(first)


def examples(data: Data, axis: int = -1) -> Iterator[np.ndarray]:
    """The data as floating-point matrices of bounded size, with a column per feature.

    A lone vector is one column. In a stream, a vector is one example.
    """
    in_stream, features, empty = is_stream(data), None, True
    for batch in batches(data):
        is_example = in_stream and not _is(batch, "pandas", "Series")
        for part in _parts(batch, axis):
            z = _real(to_numpy(part))
            if z.ndim < 2:
                check_axis(axis, 1)
                z = z.reshape(1, -1) if is_example else z.reshape(-1, 1)
            else:
                z = np.moveaxis(z, check_axis(axis, z.ndim), -1)
            if not z.size:
                continue
            if features not in (None, z.shape[-1]):
                raise ValueError(f"one batch has {features} features, and another {z.shape[-1]}")
            features, empty = z.shape[-1], False
            rows, step = z.reshape(-1, features), max(1, PART // features)
            yield from (rows[i : i + step] for i in range(0, len(rows), step))
    if empty:
        raise ValueError("the data has no values")


def _parts(batch: Array, axis: int) -> Iterator[Array]:
    """Cut a large array along an axis of examples, so that no copy is made of all of it."""
    _refuse_irregular(batch)
    shape = tuple(getattr(batch, "shape", ()))
    if len(shape) < 2 or not all(isinstance(size, int) for size in shape) or np.prod(shape) <= PART:
        yield batch
        return
    across = int(check_axis(axis, len(shape)) == 0)
    step = max(1, int(16 * PART * shape[across] // np.prod(shape)))
    for start in range(0, shape[across], step):
        cut = (slice(None),) * across + (slice(start, min(start + step, shape[across])),)
        yield batch.iloc[cut] if hasattr(batch, "iloc") else batch[*cut, ...]


def _real(z: np.ndarray) -> np.ndarray:
    dtype = "float64" if z.dtype.kind in "biu" else WORKING.get(z.dtype.name)
    if dtype is None:
        raise TypeError(
            f"the data must hold real numbers of 16, 32 or 64 bits, got dtype {z.dtype}"
        )
    return z.astype(dtype, copy=False)
