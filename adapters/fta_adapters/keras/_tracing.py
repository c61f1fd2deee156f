"""What a layer needs to know, and do, while a backend traces it."""

import contextlib
import sys
from typing import Any

import keras
import numpy as np

from fta_core.data import to_numpy

Tensor = Any  # the backend's


def _is_in_tensorflow_graph(x: Tensor) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and tf.is_symbolic_tensor(x)


def is_traced(x: Tensor) -> bool:
    """torch's compiler notices new settings by itself, so it does not count."""
    if keras.backend.backend() == "jax":
        return isinstance(x, sys.modules["jax"].core.Tracer)
    return keras.backend.backend() == "tensorflow" and _is_in_tensorflow_graph(x)


def is_in_foreign_graph(x: Tensor) -> bool:
    """Whether x is in a tf.data pipeline, while Keras runs on another backend."""
    return keras.backend.backend() != "tensorflow" and _is_in_tensorflow_graph(x)


def eagerly() -> contextlib.AbstractContextManager[object]:
    """A context in which TensorFlow's variables can be read, even while it traces."""
    is_tensorflow = keras.backend.backend() == "tensorflow"
    return sys.modules["tensorflow"].init_scope() if is_tensorflow else contextlib.nullcontext()


def read_when_run(variable: keras.Variable) -> Tensor:
    """Another backend's variable in a TensorFlow graph. A constant would miss later changes."""
    tf = sys.modules["tensorflow"]
    value = tf.numpy_function(lambda: to_numpy(variable).astype(variable.dtype), [], variable.dtype)
    return tf.ensure_shape(value, tuple(variable.shape))


def check_when_run(edges: Tensor, error: Exception) -> Tensor:
    """The same edges, by way of a step that fails with this error's message if any is NaN."""
    if keras.backend.backend() == "tensorflow":
        return sys.modules["tensorflow"].debugging.check_numerics(edges, str(error))

    def refuse(edges: np.ndarray) -> np.ndarray:
        if np.isnan(edges).any():  # under `vmap`, both branches of a `cond` run
            raise error
        return edges

    # Inside a `cond`, the callback costs nothing until it is needed.
    jax = sys.modules["jax"]
    fixed = jax.lax.stop_gradient(edges)
    return jax.lax.cond(
        jax.numpy.isnan(fixed).any(),
        lambda: jax.pure_callback(refuse, fixed, fixed, vmap_method="expand_dims"),
        lambda: edges,
    )
