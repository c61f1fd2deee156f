"""Tell a stream from an array, and read its batches."""

import itertools
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from .._types import Array
from . import _frames
from ._arrays import is_instance

Data = Array  # or a DataFrame, or an iterable of batches of either

DATASET_BATCH = 256  # examples of a torch Dataset that are stacked into a batch


def is_stream(data: Data) -> bool:
    """Whether the data is an iterable of batches, and not one array or nested lists of numbers.

    Args:
        data: Any data.

    Example:
        >>> import numpy as np
        >>> from fta_core.data import is_stream
        >>> is_stream([np.ones((4, 2)), np.ones((4, 2))]), is_stream([[1, 2], [3, 4]])
        (True, False)
    """
    is_single = any(hasattr(data, name) for name in ("shape", "__array__", "collect_schema"))
    if is_single or isinstance(data, str | bytes | Mapping):
        return False
    if isinstance(data, Sequence):
        return _starts_with_array(data)
    return isinstance(data, Iterable) or _is_indexed(data) or _is_pydataset(data)


def _starts_with_array(items: Sequence[object]) -> bool:
    """Whether its first item, however deeply nested, is an array or a dict, and not a number."""
    first: object = items
    while isinstance(first, Sequence) and not isinstance(first, str | bytes) and first:
        first = first[0]
    is_array = hasattr(first, "shape") and not isinstance(first, np.generic)
    return is_array or isinstance(first, Mapping)


def _is_indexed(data: Data) -> bool:
    """Whether it has a length and items but no iterator, so that Python would read past its end."""
    return (
        hasattr(data, "__getitem__") and hasattr(data, "__len__") and not hasattr(data, "__iter__")
    )


def batches(data: Data, steps: int | None = None) -> Iterator[Array]:
    """The batches of a stream, each in its own library. A single array or table is one batch.

    Args:
        data: Any data. Of a batch that is a pair ``(x, y)``, only x is given. The tables of a
            stream all get the first one's order of columns.
        steps: How many batches to read. Data that repeats for ever needs it.

    Example:
        >>> import numpy as np
        >>> from fta_core.data import batches
        >>> pairs = [(np.ones((4, 2)), np.zeros(4))] * 3
        >>> [x.shape for x in batches(pairs, steps=2)]
        [(4, 2), (4, 2)]
    """
    if steps is not None and steps < 1:
        raise ValueError(f"steps must be at least 1, got {steps}")
    if not is_stream(data):
        yield data
        return
    if steps is None and _repeats_for_ever(data):
        raise ValueError("the data repeats for ever: say how many batches to read, with steps=")
    columns = _frames.Columns()
    for item in itertools.islice(_items(data), steps):
        yield columns.in_order(item[0] if _is_pair(item) else item)


def _repeats_for_ever(data: Data) -> bool:
    if is_instance(data, "tensorflow", "data.Dataset"):
        return bool(data.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY)
    if _is_pydataset(data):
        return data.num_batches is None
    if isinstance(data, itertools.repeat):
        return operator.length_hint(data, -1) < 0
    return isinstance(data, itertools.cycle)


def _is_pydataset(data: Data) -> bool:
    return is_instance(data, "keras", "utils.PyDataset")


def _items(data: Data) -> Iterable[Array]:
    if _is_pydataset(data):  # in Keras 3.10, it need have neither an iterator nor a length
        count = data.num_batches
        return (data[index] for index in (itertools.count() if count is None else range(count)))
    if not _is_indexed(data):
        return data
    if is_instance(data, "torch.utils.data", "Dataset"):  # its items are single examples
        torch = sys.modules["torch"]
        # With a generator of its own, the loader leaves torch's random state alone.
        return torch.utils.data.DataLoader(data, DATASET_BATCH, generator=torch.Generator())
    return (data[index] for index in range(len(data)))


def _is_pair(batch: Array) -> bool:
    """As a tf.data.Dataset or a DataLoader yields it. The first part may hold several inputs."""
    if not (isinstance(batch, tuple | list) and batch):
        return False
    if isinstance(batch, list) and isinstance(batch[0], np.ndarray):
        return batch[0].ndim > 1  # a list of vectors is a matrix
    return _starts_with_array(batch)


def is_known_to_be_batched(stream: Data) -> bool:
    """Whether the first axis of the stream's items counts examples, by the stream's own word."""
    if is_instance(stream, "tensorflow", "data.Dataset"):
        spec = stream.element_spec
        return (spec[0] if isinstance(spec, tuple) else spec).shape.as_list() == [None]
    if is_instance(stream, "torch.utils.data", "DataLoader"):
        return stream.batch_sampler is not None
    return _is_indexed(stream) and is_instance(stream, "torch.utils.data", "Dataset")
