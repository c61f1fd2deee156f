"""A model's inputs, a batch at a time."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fta_core.data import Data, batches, is_stream, to_numpy

Batch = Any  # an array, or a tuple or a dict of a model's several inputs


def map_arrays(function: Callable[[Any], Any], batch: Batch) -> Batch:
    if isinstance(batch, Mapping):
        return {name: map_arrays(function, x) for name, x in batch.items()}
    if isinstance(batch, tuple) or (isinstance(batch, list) and is_stream(batch)):
        parts = [map_arrays(function, x) for x in batch]
        return tuple(parts) if isinstance(batch, tuple) else parts
    return function(batch)


def _rows(batch: Batch, part: slice) -> Batch:
    return map_arrays(lambda x: getattr(x, "iloc", x)[part], batch)


class Batches:
    """The batches of ``data``. A tuple or a dict is one set of several inputs.

    An iterator can be read only once, so to ``reread`` it, its batches go to a temporary file.
    """

    def __init__(self, data: Data, batch_size: int, reread: bool) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        self.data, self.batch_size = data, batch_size
        self.ends: list[int] = []  # of the batches in the file
        self.file = None
        if reread and isinstance(data, Iterator):
            self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as we do)
            weakref.finalize(self, self.file.close)
            for batch in batches(data):
                pickle.dump(map_arrays(to_numpy, batch), self.file)
                self.ends.append(self.file.tell())

    def __iter__(self) -> Iterator[Batch]:
        if self.file:
            for start in [0, *self.ends][:-1]:
                self.file.seek(start)
                yield pickle.load(self.file)
        elif isinstance(self.data, Batches):
            yield from self.data
        elif is_stream(self.data) and not isinstance(self.data, tuple):
            yield from batches(self.data)
        else:
            yield from self._slices()

    def _slices(self) -> Iterator[Batch]:
        shapes: list[tuple[int, ...]] = []
        map_arrays(lambda x: shapes.append(tuple(getattr(x, "shape", ()))), self.data)
        # A lone vector may be one example, and arrays of several lengths have no batch axis.
        if len({shape[:1] for shape in shapes}) != 1 or max(map(len, shapes)) < 2:
            yield self.data
            return
        for start in range(0, shapes[0][0], self.batch_size):
            yield _rows(self.data, slice(start, start + self.batch_size))
