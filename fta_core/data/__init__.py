"""Read data into NumPy, a batch at a time, for those who write an adapter.

Data is one array or table, or a *stream* of batches. A form that could be read in two ways is
refused, unless the number of features tells which is meant.
"""

from .._arrays import dtype_name
from ._arrays import to_numpy
from ._examples import Examples, examples
from ._frames import column_names
from ._inputs import Inputs
from ._streams import Data, batches, is_stream

__all__ = [
    "Data",
    "Examples",
    "Inputs",
    "batches",
    "column_names",
    "dtype_name",
    "examples",
    "is_stream",
    "to_numpy",
]
