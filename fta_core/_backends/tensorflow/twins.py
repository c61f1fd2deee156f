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

from ..._arrays import cast
from ..._table import Layout, Table
from ..._types import Array
from .. import rule
from ..numpy import NUMPY
from ..operations import Operations
from ..rule import Slots, Terms
from . import private
from .namespace import undifferentiated as xp

PLAIN = Operations(xp)

Callback = Callable[..., list[np.ndarray]]


def through_kernels(terms: Terms, opened: Slots, table: Table) -> Sequence[Array]:
    """The rule's sum, in the table's type."""
    present, arrays = rule.without_none(terms)

    def portable(rows: Array, *arrays: Array) -> Sequence[Array]:
        terms = rule.with_none(present, arrays)
        return rule.evaluate(PLAIN, terms, opened, Table(rows, table.layout), "reference")

    rows = table.rows if tf.executing_eagerly() else tf.constant(table.rows)
    arrays = [cast(xp, x, table.layout.dtype) for x in arrays]
    with private.unseen_by_tapes():  # which would swap the call for one that has no twin
        return call(portable, _callback(present, opened, table.layout), len(opened), rows, *arrays)


@functools.cache
def _callback(present: Slots, opened: Slots, layout: Layout) -> Callback:
    def callback(rows: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        terms = rule.with_none(present, arrays)
        return rule.evaluate(NUMPY, terms, opened, Table(rows, layout), "kernel")

    callback.__name__ = "_".join(map(str, ("sum", *present, "open", *opened, *layout)))
    return callback


def call(
    portable: Callable[..., Sequence[Array]], callback: Callback, results: int, *arrays: Array
) -> Sequence[Array]:
    """``portable(*arrays)``, for which a CPU runs ``callback``. Each callback has its own name."""
    if tf.executing_eagerly():
        return list(map(tf.convert_to_tensor, callback(*map(np.asarray, arrays))))
    name = _register_twin(callback, len(arrays), results, arrays[0].dtype)[0]
    attributes = {"api_implements": name}
    return tf.function(portable, autograph=False, experimental_attributes=attributes)(*arrays)


@functools.cache  # it takes any shapes, so there are few
def _register_twin(
    callback: Callback, arrays: int, results: int, dtype: tf.DType
) -> tuple[str, object]:
    """The name that the twins share, and the function, which must be kept alive."""

    def twin(*inputs: Array) -> Sequence[Array]:
        return tf.nest.flatten(tf.numpy_function(callback, inputs, [dtype] * results, False))

    name = f"fta_{callback.__name__}_{dtype.name}"
    attributes = {"api_implements": name, "api_preferred_device": "CPU"}
    with tf.init_scope():  # outside of the graph that is being traced
        function = tf.function(twin, autograph=False, experimental_attributes=attributes)
        concrete = function.get_concrete_function(*[tf.TensorSpec(None, dtype)] * arrays)
        concrete.add_to_graph()
    return name, concrete
