"""Every private interface of Keras that this library uses."""

import contextlib
import traceback
from collections.abc import Callable, Iterator

import keras

try:
    from keras.src.backend.common.global_state import get_global_attribute as _global
    from keras.src.backend.common.name_scope import current_path
except ImportError:
    current_path = str

    def _global(name: str) -> None:
        return None


def callers() -> list[keras.Layer]:
    """The layers whose calls are under way."""
    return [getattr(scope, "caller", None) for scope in _global("name_scope_stack") or ()]


def weights_trained_by(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """None of them if its constructor raised, or if a `fit` that failed on JAX took its state."""
    weights = getattr(optimizer, "_trainable_variables", [])
    is_whole = weights and value_outside_stateless_scope(optimizer.variables[0]) is not None
    return weights if is_whole else []


def moments_of(adam: keras.optimizers.Adam, weight: object) -> list[keras.Variable]:
    return [each[adam._get_variable_index(weight)] for each in (adam._momentums, adam._velocities)]


def is_finding_shapes() -> bool:
    """Whether Keras is calling layers on placeholders, only to build them."""
    return _global("symbolic_scope") is not None


def value_outside_stateless_scope(variable: keras.Variable) -> object:
    """The variable's own tensor. It is None while `fit` or `predict` on JAX holds the weights."""
    return variable._value if hasattr(variable, "_value") else variable.value


def is_taking_the_weights() -> bool:
    """Whether `fit`, `evaluate` or `predict` on JAX is collecting the weights for its step."""
    return any(frame.f_code.co_name == "_get_jax_state" for frame, _ in traceback.walk_stack(None))


def put_weights_back(model: keras.Layer) -> None:
    """Between the steps of `fit` on JAX, the weights are outside the model until this is called."""
    if hasattr(model, "jax_state_sync"):
        model.jax_state_sync()


def forget_training_step() -> None:
    """On TensorFlow, a step whose first trace has failed can never make its optimizer's state."""
    for model in callers():
        if isinstance(model, keras.Model):
            model.train_function = None


@contextlib.contextmanager
def before_each_call(layer: keras.Layer, hook: Callable) -> Iterator[None]:
    """torch's forward pre-hook, which Keras lacks. ``hook(inputs, mask)`` gives the inputs."""
    call, own = layer.call, vars(layer).get("call")
    vars(layer)["call"] = lambda inputs, **more: call(hook(inputs, more.get("mask")), **more)
    try:
        yield
    finally:
        del vars(layer)["call"]
        if own is not None:
            vars(layer)["call"] = own


@contextlib.contextmanager
def taking_new_weights(layer: keras.Layer) -> Iterator[None]:
    """Let a layer that is built add weights, as Keras' own do for LoRA."""
    with contextlib.ExitStack() as undo:
        if getattr(getattr(layer, "_tracker", None), "locked", False):
            layer._tracker.unlock()
            undo.callback(layer._tracker.lock)
        yield


def move_into_caller(layer: keras.Layer) -> None:
    """Give a layer and its weights the paths that they would get if the present call built it."""
    if parent := current_path():
        layer._parent_path, layer._path = parent, f"{parent}/{layer.name}"
        for weight in layer.weights:
            if weight.path == f"{layer.name}/{weight.name}":
                weight._path = f"{parent}/{weight.path}"


def without_autograph(function: Callable) -> Callable:
    """As `tf.autograph.experimental.do_not_convert`, which would need TensorFlow imported."""
    vars(function)["autograph_info__"] = None
    return function


def nested_layers(model: keras.Layer) -> list[keras.Layer]:
    """The public `layers` does not look inside a layer that is no model."""
    return model._flatten_layers()
