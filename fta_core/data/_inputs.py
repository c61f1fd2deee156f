"""A model's inputs, of which there may be several, a batch at a time."""

import math
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from ._arrays import to_numpy
from ._streams import Data, batches, is_stream

Batch = Any  # an array, or a nest of a model's several inputs


class Inputs:
    """The data for a model. A tuple or a dict is one set of several inputs.

    Args:
        data: Any data.
        map_nest: The framework's way to walk a batch, with the arguments of `jax.tree.map`.
        steps: How many batches of a stream to read.
        reread: Whether they will be read again. Then an iterator's go to a temporary file.
        cuts_vectors: Whether a lone vector is a batch of scalars, as in Keras, and not one example.

    Attributes:
        rows: The number of examples if `batches` cuts the data up, and otherwise None.
        numbers: How many numbers each of those examples has, or else 0.

    Example:
        >>> import numpy as np
        >>> from jax import tree
        >>> from fta_core.data import Inputs
        >>> inputs = Inputs({"x": np.ones((5, 3))}, tree.map)
        >>> [batch["x"].shape for batch in inputs.batches(size=4)]
        [(4, 3), (1, 3)]
    """

    def __init__(
        self,
        data: Data,
        map_nest: Callable[..., Batch],
        steps: int | None = None,
        reread: bool = False,
        cuts_vectors: bool = False,
    ) -> None:
        self._data, self._map_nest, self._steps = data, map_nest, steps
        self._is_stream = is_stream(data) and not isinstance(data, tuple)
        self.rows, self.numbers = (None, 0) if self._is_stream else self._measure(cuts_vectors)
        self._file, self._starts = None, []
        if reread and isinstance(data, Iterator):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as we do)
            weakref.finalize(self, self._file.close)
            for batch in batches(data, steps):
                self._starts.append(self._file.tell())
                pickle.dump(self.map_arrays(_without_its_base, batch), self._file)

    def map_arrays(self, function: Callable[[Any], Any], batch: Batch) -> Batch:
        """The batch with ``function`` applied to each input. A list of numbers is one input."""
        if isinstance(batch, Mapping) and not hasattr(batch, "shape"):
            batch = dict(batch)  # frameworks do not walk other kinds
        return self._map_nest(function, batch, is_leaf=_is_one_input)

    def batches(self, size: int) -> Iterator[Batch]:
        """A stream's own batches, or else ``size`` examples at a time."""
        if size < 1:
            raise ValueError(f"batch_size must be at least 1, got {size}")
        if self._file:
            for start in self._starts:
                self._file.seek(start)
                yield pickle.load(self._file)
        elif self._is_stream:
            yield from batches(self._data, self._steps)
        elif self.rows is None:
            yield self._data
        else:
            for start in range(0, self.rows, size):
                yield self.map_arrays(itemgetter(slice(start, start + size)), self._data)

    @staticmethod
    def to_numpy(x: Any) -> np.ndarray:
        """One input in NumPy. A column of text or dates stays so, as the model may not use it."""
        try:
            return to_numpy(x)
        except TypeError:
            if len(getattr(x, "shape", ())) != 1 or np.ma.isMaskedArray(x):
                raise
            return np.asarray(x)

    def _measure(self, cuts_vectors: bool) -> tuple[int | None, int]:
        arrays: list[Any] = []
        self.map_arrays(lambda x: arrays.append(x) or x, self._data)  # type: ignore[func-returns-value]
        shapes = [tuple(getattr(x, "shape", ())) for x in arrays]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            return None, 0  # they have no batch axis in common
        # The shape of a TensorDict is that of its batch alone.
        if not (cuts_vectors or any(len(x.shape) > 1 or isinstance(x, Mapping) for x in arrays)):
            return None, 0
        return shapes[0][0], sum(math.prod(shape[1:]) for shape in shapes)


def _is_one_input(x: object) -> bool:
    return hasattr(x, "shape") or (isinstance(x, list) and not is_stream(x))


def _without_its_base(x: Any) -> Any:
    """torch would pickle the whole of the tensor that a batch is a view of."""
    return x.detach().clone() if hasattr(x, "detach") else x
