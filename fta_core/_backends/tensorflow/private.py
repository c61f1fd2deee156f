"""Every private interface of TensorFlow that this library uses. It works without them."""

from collections.abc import Sequence

import tensorflow as tf

try:
    from tensorflow.python.eager.forwardprop_util import pack_tangents
except ImportError:
    pack_tangents = None


def may_have_tangents(tensors: Sequence[tf.Tensor]) -> bool:
    return pack_tangents is None or bool(pack_tangents(list(tensors)).tangents)


def is_under_xla() -> bool:
    """If this cannot tell, XLA still compiles the plain twin: only ``impl="kernel"`` is misled."""
    enclosing = getattr(getattr(tf, "__internal__", None), "get_enclosing_xla_context", None)
    return enclosing is not None and enclosing() is not None
