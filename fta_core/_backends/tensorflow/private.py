"""The private interfaces of TensorFlow in this backend. Without them, the reference runs."""

import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager

import tensorflow as tf

try:
    from tensorflow.python.eager.forwardprop_util import pack_tangents
    from tensorflow.python.eager.record import should_record_backprop, stop_recording

    _enclosing_xla_context = tf.__internal__.get_enclosing_xla_context
    CAN_TELL_MODES = True
except (ImportError, AttributeError):
    CAN_TELL_MODES = False

try:
    from tensorflow.python.framework.ops import gradient_registry

    _GRADIENTS = gradient_registry._registry
except (ImportError, AttributeError):
    _GRADIENTS = {}


def free_gradient_with_its_graph(operation: tf.Operation) -> None:
    """Hand the gradient that `tf.custom_gradient` made for this operation over to its graph.

    It registers one for good at each trace, which keeps the graph alive, and so its variables.
    """
    attributes = operation.node_def.attr
    name = attributes["_gradient_op_type"].s.decode() if "_gradient_op_type" in attributes else ""
    if "type" not in (entry := _GRADIENTS.get(name, {})):
        return
    gradient = entry["type"]
    entry["type"] = weakref.proxy(gradient)
    weakref.finalize(gradient, _GRADIENTS.pop, name, None)
    keep_with_graph(gradient, operation.graph)


def keep_with_graph(thing: object, graph: tf.Graph) -> None:
    # The graphs around it hold it too: a branch can be made again from the function that has it.
    while True:
        graph.fta_kept = [*getattr(graph, "fta_kept", ()), thing]
        graph = getattr(graph, "outer_graph", None)
        if graph is None or not graph.building_function:
            return


def have_tangents(tensors: Sequence[tf.Tensor]) -> bool:
    return bool(pack_tangents(list(tensors)).tangents)


def are_on_a_tape(tensors: Sequence[tf.Tensor]) -> bool:
    return bool(should_record_backprop(list(tensors)))


def unseen_by_tapes() -> AbstractContextManager[None]:
    return stop_recording()


def is_under_xla() -> bool:
    return _enclosing_xla_context() is not None
