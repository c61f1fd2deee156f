"""Every private interface of TensorFlow in this library. Without them, the reference runs."""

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


def have_tangents(tensors: Sequence[tf.Tensor]) -> bool:
    return bool(pack_tangents(list(tensors)).tangents)


def are_on_a_tape(tensors: Sequence[tf.Tensor]) -> bool:
    return bool(should_record_backprop(list(tensors)))


def unseen_by_tapes() -> AbstractContextManager[None]:
    return stop_recording()


def is_under_xla() -> bool:
    return _enclosing_xla_context() is not None
