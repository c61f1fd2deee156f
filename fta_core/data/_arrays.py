"""Bring one array or table of any library into NumPy."""

import sys
from typing import Any

import numpy as np

from .._types import Array
from . import _frames

_IRREGULAR = (
    ("numpy.ma", "MaskedArray", "it would lose its mask, so pass z.filled(np.nan)"),
    ("scipy.sparse", "sparray", "FTA tiles zeros too, so pass z.toarray()"),
    ("scipy.sparse", "spmatrix", "FTA tiles zeros too, so pass z.toarray()"),
    ("tensorflow", "SparseTensor", "FTA tiles zeros too, so pass tf.sparse.to_dense(z)"),
    ("tensorflow", "RaggedTensor", "pass z.flat_values, or use tf.ragged.map_flat_values"),
    ("tensorflow", "data.Dataset", "apply FTA to each batch, with dataset.map"),
)


def is_instance(x: object, module: str, name: str) -> bool:
    """`isinstance`, without importing: a library that is not loaded cannot have made x."""
    if module not in sys.modules:
        return False
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, ())
    return isinstance(x, found)


def to_numpy(z: Array) -> np.ndarray:
    """Any library's array as a NumPy array of the same shape.

    Args:
        z: An array on any device, a Keras variable, or a table, whose missing values become NaN.

    Example:
        >>> import pandas as pd
        >>> from fta_core.data import to_numpy
        >>> to_numpy(pd.Series([1, None], dtype="Int64"))
        array([ 1., nan])
    """
    if is_instance(z, "keras", "Variable"):
        return to_numpy(z.value)
    if is_instance(z, "torch", "Tensor"):
        z = z.resolve_neg()
        return (z.float() if str(z.dtype) == "torch.bfloat16" else z).numpy(force=True)
    if is_instance(z, "cupy", "ndarray"):
        return z.get()
    if is_instance(z, "dask.array", "Array"):
        return to_numpy(z.compute())
    if (frame := _frames.as_frame(z)) is not None:
        matrix = _frames.to_matrix(frame)
        return matrix[:, 0] if _frames.is_column(z) else matrix
    refuse_irregular(z)
    return np.asarray(z)


def refuse_irregular(z: object) -> None:
    for module, name, remedy in _IRREGULAR:
        if is_instance(z, module, name):
            raise TypeError(f"{module}'s {type(z).__name__} is no plain, dense array: {remedy}")
