"""Every private interface of Keras that this library uses. The layers work without them."""

from collections.abc import Callable

import keras

try:
    from keras.src.backend.common.global_state import get_global_attribute as _global
except ImportError:

    def _global(name: str) -> None:
        return None


def callers() -> list[keras.Layer]:
    """The layers whose calls are under way."""
    return [getattr(scope, "caller", None) for scope in _global("name_scope_stack") or ()]


def is_finding_shapes() -> bool:
    """Whether Keras is calling layers on placeholders, only to build them."""
    return _global("symbolic_scope") is not None


def without_autograph(function: Callable) -> Callable:
    """As `tf.autograph.experimental.do_not_convert`, which would need TensorFlow imported."""
    vars(function)["autograph_info__"] = None
    return function


def nested_layers(model: keras.Layer) -> list[keras.Layer]:
    """The public `layers` does not look inside a layer that is no model."""
    if hasattr(model, "_flatten_layers"):
        return model._flatten_layers()
    inner = [layer for child in getattr(model, "layers", ()) for layer in nested_layers(child)]
    return list(dict.fromkeys([model, *inner]))
