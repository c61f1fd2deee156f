"""A model's inputs, a batch at a time."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fta_core.data import Data, batches, is_stream, to_numpy

Batch = Any  # an array, or a tuple or a dict of a model's several inputs

BATCH_SIZE = 1024


def map_arrays(function: Callable[[Any], Any], batch: Batch) -> Batch:
    if isinstance(batch, Mapping):
        return {name: map_arrays(function, x) for name, x in batch.items()}
    if isinstance(batch, tuple) or (isinstance(batch, list) and is_stream(batch)):
        parts = [map_arrays(function, x) for x in batch]
        return tuple(parts) if isinstance(batch, tuple) else parts
    return function(batch)


def to_numbers_or_text(x: Batch) -> np.ndarray:
    """One input in NumPy. A column of text or dates stays so, as the model may not use it."""
    try:
        return to_numpy(x)
    except TypeError:
        if len(getattr(x, "shape", ())) != 1 or np.ma.isMaskedArray(x):
            raise
        return np.asarray(x)


def _to_keep(x: Batch) -> Batch:
    """What is safe to pickle. A table keeps the names of its columns."""
    return x if x is None or hasattr(x, "columns") else to_numbers_or_text(x)


class Batches:
    """The batches of ``data``. A tuple or a dict is one set of several inputs.

    Args:
        batch_size: The rows of an array that go at a time.
        steps: How many batches of a stream to read.
        reread: Whether they will be read twice. Then an iterator's go to a temporary file.
        cuts_vectors: Whether a lone vector is a batch of scalars, as in Keras, and not one example.
    """

    def __init__(
        self,
        data: Data,
        batch_size: int = BATCH_SIZE,
        steps: int | None = None,
        reread: bool = False,
        cuts_vectors: bool = False,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        self.data, self.batch_size, self.steps = data, batch_size, steps
        self.cuts_vectors = cuts_vectors
        self.ends: list[int] = []  # of the batches in the file
        self.file = None
        if reread and isinstance(data, Iterator):
            self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as we do)
            weakref.finalize(self, self.file.close)
            for batch in batches(data, steps):
                pickle.dump(map_arrays(_to_keep, batch), self.file)
                self.ends.append(self.file.tell())

    def __iter__(self) -> Iterator[Batch]:
        if self.file:
            for start in [0, *self.ends][:-1]:
                self.file.seek(start)
                yield pickle.load(self.file)
        elif isinstance(self.data, Batches):
            yield from self.data
        elif is_stream(self.data) and not isinstance(self.data, tuple):
            yield from batches(self.data, self.steps)
        else:
            yield from self._slices()

    def _slices(self) -> Iterator[Batch]:
        shapes: list[tuple[int, ...]] = []
        map_arrays(lambda x: shapes.append(tuple(getattr(x, "shape", ()))), self.data)
        # Arrays of several lengths have no batch axis.
        has_batch_axis = len({shape[:1] for shape in shapes}) == 1
        if not has_batch_axis or max(map(len, shapes)) < (1 if self.cuts_vectors else 2):
            yield self.data
            return
        for start in range(0, shapes[0][0], self.batch_size):
            yield _rows(self.data, slice(start, start + self.batch_size))


def _rows(batch: Batch, part: slice) -> Batch:
    return map_arrays(lambda x: x[part], batch)
