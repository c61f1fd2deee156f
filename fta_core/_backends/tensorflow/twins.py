"""Run a CPU kernel from a TensorFlow graph that never holds a Python callback.

The graph calls a function of plain operations. Its twin, which calls the kernel, is known only to
this process. Both carry the same ``api_implements`` name, so when TensorFlow's optimiser prepares
the graph to run on a CPU, it swaps one for the other. Whatever saves, converts or compiles the
graph finds only the plain one.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ..._table import Layout, Table
from ..._types import Array
from ..numpy import NUMPY
from ..operations import Operations
from .namespace import xp

PLAIN = Operations(xp)

# Given some operations, a table and the arrays: a list of results.
Step = Callable[..., Sequence[Array]]


def plain(step: Step, table: Table, *arrays: Array) -> Sequence[Array]:
    return step(PLAIN, table, "reference", *arrays)


def fast(step: Step, results: int, table: Table, *arrays: Array) -> Sequence[Array]:
    """``step`` through the kernels. The arrays have the table's type, and so do the results."""
    if tf.executing_eagerly():
        found = step(NUMPY, table, "kernel", *map(np.asarray, arrays))
        return list(map(tf.convert_to_tensor, found))

    def portable(rows: Array, *arrays: Array) -> Sequence[Array]:
        return list(plain(step, Table(rows, table.layout), *arrays))

    name = _register_twin(step, len(arrays), results, table.layout)[0]
    function = tf.function(
        portable, autograph=False, experimental_attributes={"api_implements": name}
    )
    return function(tf.constant(table.rows), *arrays)


@functools.cache  # it takes any shapes, so there are few
def _register_twin(step: Step, arrays: int, results: int, layout: Layout) -> tuple[str, object]:
    """The name that the twins share, and the function, which must be kept alive."""

    def callback(rows: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        return list(step(NUMPY, Table(rows, layout), "kernel", *arrays))

    def twin(*inputs: Array) -> Sequence[Array]:
        return tf.nest.flatten(tf.numpy_function(callback, inputs, [layout.dtype] * results, False))

    name = "_".join(map(str, ("fta", step.__name__, *layout)))
    attributes = {"api_implements": name, "api_preferred_device": "CPU"}
    with tf.init_scope():  # outside of the graph that is being traced
        function = tf.function(twin, autograph=False, experimental_attributes=attributes)
        concrete = function.get_concrete_function(
            *[tf.TensorSpec(None, layout.dtype)] * (1 + arrays)
        )
        concrete.add_to_graph()
    return name, concrete
