"""Data as matrices of bounded size, with a row per example and a column per feature."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .._arrays import WORKING, check_axis, dtype_name
from .._types import Array
from . import _frames
from ._arrays import refuse_irregular, to_numpy
from ._sample import Sample
from ._streams import Data, batches, is_known_to_be_batched, is_stream

PART = 1 << 18  # numbers that `Examples` yields at a time, unless one example has more


class Examples:
    """Data as floating-point matrices of bounded size, with a column per feature.

    Args:
        data: An array, a table or a stream. A lone vector is one column.
        axis: The feature axis.
        steps: How many batches of a stream to read.
        features: Their number, if it is known. It tells what a vector in a stream is: a batch of
            scalars if there is one feature, and otherwise one example.

    Attributes:
        names: Those of the columns, once a table has been read.
        dtype: The name of the type that the batches came in, once one has been read.

    Example:
        >>> import numpy as np
        >>> from fta_core.data import Examples
        >>> [rows.shape for rows in Examples(np.ones((4, 3, 5)), axis=1)]
        [(20, 3)]
    """

    def __init__(
        self, data: Data, axis: int = -1, steps: int | None = None, features: int | None = None
    ) -> None:
        if isinstance(data, tuple) and is_stream(data):
            raise TypeError(
                "a tuple of arrays could be (x, y) or several batches: pass x alone, or a list"
            )
        self.data, self.axis, self.steps, self.features = data, axis, steps, features
        self.names: list[str] | None = None
        self.dtype = ""

    @classmethod
    def of(
        cls, data: Data, axis: int = -1, steps: int | None = None, features: int | None = None
    ) -> "Examples":
        """Like the constructor, except that data which is already `Examples` stays as it is."""
        return data if isinstance(data, cls) else cls(data, axis, steps, features)

    @functools.cached_property
    def sample(self) -> Sample:
        """The data is read for it once, so several functions can share an iterator."""
        sample = Sample()
        for rows in self:
            sample.add(rows)
        return sample

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.matching(_frames.Columns())

    def matching(self, columns: _frames.Columns) -> Iterator[np.ndarray]:
        """The matrices, which must have the same columns as all that was read with ``columns``."""
        is_empty = True
        for batch in map(columns.in_order, batches(self.data, self.steps)):
            self.names = self.names or _frames.column_names(batch)
            self.dtype = dtype_name(batch) if hasattr(type(batch), "dtype") else ""
            for z in map(_real, self._parts(batch)):
                if not z.size:
                    continue
                is_empty, width = False, z.shape[-1]
                columns.check_width(width)
                rows, step = z.reshape(-1, width), max(1, PART // width)
                yield from (rows[i : i + step] for i in range(0, len(rows), step))
        if is_empty:
            raise ValueError("the data has no values")

    def _parts(self, batch: Array) -> Iterator[np.ndarray]:
        """The batch with its features last, cut up so that no copy is made of all of it."""
        if isinstance(batch, Mapping):
            raise TypeError("a dict holds several inputs: pass one of them, or pass the model too")
        refuse_irregular(batch)
        if (frame := _frames.as_frame(batch)) is not None and self.axis in (-1, 1):
            cuts = _cuts(frame.shape, across=0)
            yield from (_frames.to_matrix(frame[cut]) for cut in cuts)
            return
        if frame is not None or not len(getattr(batch, "shape", ())):
            batch = np.atleast_1d(to_numpy(batch))
        elif not all(isinstance(size, int) for size in batch.shape):  # Dask may not know them
            batch = to_numpy(batch)

        shape = tuple(batch.shape)
        axis = check_axis(self.axis, max(len(shape), 2))
        if len(shape) > 1:
            across = int(axis == 0)
            for cut in _cuts(shape, across):
                yield np.moveaxis(to_numpy(batch[*[slice(None)] * across, cut, ...]), axis, -1)
        elif self._is_example(shape[0]):
            yield to_numpy(batch)[None]
        else:
            yield from (to_numpy(batch[cut])[:, None] for cut in _cuts(shape, across=0))

    def _is_example(self, length: int) -> bool:
        """Whether a vector of this length is one example, and not a batch of scalars."""
        if length < 2 or not is_stream(self.data) or is_known_to_be_batched(self.data):
            return False
        if self.features is not None:
            return self.features > 1
        if isinstance(self.data, Sequence):  # a list of vectors is a matrix, as in NumPy
            return True
        raise ValueError(
            f"a vector of {length} numbers in a stream could be one example or a batch of scalars. "
            f"Give each batch two axes: (1, {length}) for one example, or ({length}, 1)."
        )


def examples(data: Data, axis: int = -1) -> Iterator[np.ndarray]:
    """The matrices of `Examples`, each ``(examples, d)``, for a caller that needs no more.

    Args:
        data: An array, a table or a stream.
        axis: The axis that holds the d features.

    Example:
        >>> from fta_core.data import examples
        >>> next(examples([1, 2]))
        array([[1.],
               [2.]])
    """
    return iter(Examples(data, axis))


def _cuts(shape: tuple[int, ...], across: int) -> Iterator[slice]:
    """Slices of the axis ``across`` that each hold a bounded count of numbers."""
    size = shape[across]
    step = max(1, 16 * PART * size // max(math.prod(shape), 1))
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def _real(z: np.ndarray) -> np.ndarray:
    dtype = "float64" if z.dtype.kind in "biu" else WORKING.get(z.dtype.name)
    if dtype is None:
        raise TypeError(
            f"the data must hold real numbers of 16, 32 or 64 bits, got dtype {z.dtype}"
        )
    return z.astype(dtype, copy=False)
