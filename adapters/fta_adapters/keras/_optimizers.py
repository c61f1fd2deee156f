"""Find what optimizers hold for a weight."""

import gc
import re

import keras

from . import _private


def every_optimizer() -> list[keras.Optimizer]:
    """A weight has no link to the optimizers that train it, so only the collector can list them.

    It misses those that were made before a `gc.freeze`.
    """
    kinds = [keras.Optimizer]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return [x for x in gc.get_referrers(*kinds) if type(x) in kinds]


def slots(optimizer: keras.Optimizer, weight: keras.Variable | None) -> dict[str, keras.Variable]:
    """An optimizer's variables for a weight. Each is named after it, and then after its role."""
    trained = _private.weights_trained_by(optimizer)
    if weight is None or not any(x is weight for x in trained):
        return {}
    prefix = re.sub("[/:]", "_", weight.path) + "_"
    own = [x for x in optimizer.variables if x.name.startswith(prefix) and x.shape == weight.shape]
    # Several weights can share a path. Their variables were made in the order of the weights.
    alike = [id(x) for x in trained if (x.path, x.shape) == (weight.path, weight.shape)]
    place = alike.index(id(weight))
    return {x.name.removeprefix(prefix): [y for y in own if y.name == x.name][place] for x in own}
