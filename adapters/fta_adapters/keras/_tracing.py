"""What a layer needs to know, and do, while a backend traces it."""

import contextlib
import sys
from collections.abc import Iterator

import keras
import numpy as np

from fta_core.data import to_numpy

from .._tiled import Tensor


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
    # The backend's own tensors come first, as torch's compiler cannot trace a call of TensorFlow.
    return not keras.ops.is_tensor(x) and _is_in_tensorflow_graph(x)


def eagerly() -> contextlib.AbstractContextManager[object]:
    """A context in which TensorFlow's variables can be read, even while it traces."""
    is_tensorflow = keras.backend.backend() == "tensorflow"
    return sys.modules["tensorflow"].init_scope() if is_tensorflow else contextlib.nullcontext()


@contextlib.contextmanager
def never_tracing() -> Iterator[None]:
    """A context in which compiled functions, and the loop of an RNN, run as plain Python."""
    with contextlib.ExitStack() as undo:
        if keras.backend.backend() == "jax":
            undo.enter_context(sys.modules["jax"].disable_jit())
        elif keras.backend.backend() == "tensorflow":
            config = sys.modules["tensorflow"].config
            undo.callback(config.run_functions_eagerly, config.functions_run_eagerly())
            config.run_functions_eagerly(True)
        yield


def read_when_run(variable: keras.Variable) -> Tensor:
    """Another backend's variable in a TensorFlow graph. A constant would miss later changes."""
    tf = sys.modules["tensorflow"]
    value = tf.numpy_function(lambda: to_numpy(variable).astype(variable.dtype), [], variable.dtype)
    return tf.ensure_shape(value, tuple(variable.shape))


def refusing_nan(edges: Tensor, error: Exception) -> Tensor:
    """The same edges, or this error if any is NaN: now if they are known, or else when they are."""

    def refuse(edges: np.ndarray) -> np.ndarray:
        if np.isnan(edges).any():  # under `vmap`, both branches of a `cond` run
            raise error
        return edges

    if not is_traced(edges):
        with eagerly():
            refuse(to_numpy(edges))
        return edges
    if keras.backend.backend() == "tensorflow":
        return sys.modules["tensorflow"].debugging.check_numerics(edges, str(error))
    # Inside a `cond`, the callback costs nothing until it is needed.
    jax = sys.modules["jax"]
    fixed = jax.lax.stop_gradient(edges)
    return jax.lax.cond(
        jax.numpy.isnan(fixed).any(),
        lambda: jax.pure_callback(refuse, fixed, fixed, vmap_method="expand_dims"),
        lambda: edges,
    )
