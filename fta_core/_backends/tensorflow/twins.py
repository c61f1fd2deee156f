"""Run a CPU kernel from a TensorFlow graph that holds only plain operations.

The graph calls a function of plain operations. Its twin, which has the kernel as an operation, is
known only to this process. Both carry the same ``api_implements`` name, so when TensorFlow's
optimiser prepares the graph to run on a CPU, it swaps one for the other. Whatever saves, converts
or compiles the graph finds only the plain one.
"""

import functools
import threading
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf

from ..._kernels.cpu.runtime.tensorflow import Call, Operation
from ..._types import Array
from . import private

Function = Callable[..., Sequence[Array]]

REGISTERING = threading.RLock()  # as several threads may trace at once


def through_twin(call: Call, results: int, portable: Function, *arrays: Array) -> Sequence[Array]:
    """``portable(*arrays)``, in whose place a CPU takes the first few of the call's outputs."""
    # Each pair has a name of its own. TensorFlow hands the name on to a function's derivatives and
    # loaded copies, and swaps nothing in a graph once two bearers of one of its names disagree.
    attributes = {"api_implements": f"fta_{uuid.uuid4().hex}"}
    twin = with_kernel(call, results, **attributes, api_preferred_device="CPU")
    private.keep_with_graph(twin, tf.compat.v1.get_default_graph())
    with private.unseen_by_tapes():  # which would swap the call for one that has no twin
        return tf.function(portable, autograph=False, experimental_attributes=attributes)(*arrays)


def with_kernel(call: Call, results: int, **attributes: str) -> Function:
    """A function of the call's inputs, in any shapes. The process knows it while it lives."""
    with REGISTERING:
        operation = _operation()
        numbers = {"call": operation.number(call), "N": len(call.inputs), "M": len(call.outputs)}
    dtype = tf.as_dtype(call.dtype)

    def kernel(*inputs: Array) -> Sequence[Array]:
        values = {key: tf.compat.v1.AttrValue(i=number) for key, number in numbers.items()}
        values["T"] = tf.compat.v1.AttrValue(type=dtype.as_datatype_enum)
        graph = tf.compat.v1.get_default_graph()
        return graph.create_op(operation.name, inputs, attrs=values).outputs[:results]

    with tf.init_scope():  # outside of the graph that is being traced
        function = tf.function(kernel, autograph=False, experimental_attributes=attributes)
        concrete = function.get_concrete_function(*[tf.TensorSpec(None, dtype)] * len(call.inputs))
        concrete.add_to_graph()
    return concrete


@functools.cache
def _operation() -> Operation:
    for library in Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*"):
        return Operation(str(library))
    raise FileNotFoundError("this build of TensorFlow has no libtensorflow_framework")
