"""FTADense keeps what it has learned when its edges move, also in the middle of `fit`."""

import keras
import numpy as np
import pytest
from keras import layers
from keras.ops import convert_to_numpy as to_numpy
from numpy.testing import assert_allclose, assert_array_equal

from fta_adapters.keras import FTADense, FTALayer, adapt, diagnose
from fta_core import Tiling, fit_edges

BACKEND = keras.backend.backend()
X = np.random.default_rng(0).uniform(-2, 2, (1000, 3)).astype("float32")
Y = np.sin(1.5 * X[:, :1]) + np.cos(X[:, 1:2]) / 2 + X[:, 2:] / 10


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)  # a layer draws its seed when it is made


def trained(*parts, x=X, **options):
    model = keras.Sequential([keras.Input((3,)), *parts])
    adapt(model, x)
    model.compile(keras.optimizers.Adam(0.02, **options), "mse")
    model.fit(x, Y, batch_size=250, epochs=25, verbose=0)
    return model


def change(before, after):
    return np.sqrt(np.mean((after - before) ** 2)) / before.std()


@pytest.mark.parametrize("hidden", [False, True])
def test_adapting_again_keeps_the_function(hidden):
    model = trained(*[layers.Dense(16)] * hidden, FTADense(1))
    before, edges = model.predict(X, verbose=0), to_numpy(model.layers[-1].edges)
    adapt(model, 1.5 * X) if hidden else model.layers[0].adapt(1.5 * X)
    assert change(before, model.predict(X, verbose=0)) < 0.05
    assert np.ptp(to_numpy(model.layers[-1].edges)) > 1.25 * np.ptp(edges)


def test_growing_changes_nothing_if_the_data_has_not_moved():
    model = trained(FTADense(1))
    variables = [*model.weights, *model.optimizer.variables]
    before = [to_numpy(x).copy() for x in variables]
    adapt(model, X[:100], grow=True)
    np.testing.assert_equal([to_numpy(x) for x in variables], before)


@pytest.mark.parametrize("reach", ["self.model", "a closure"])
def test_a_callback_grows_the_edges_between_steps_with_no_retracing(reach):
    class Counted(FTADense):
        def call(self, inputs):
            calls.append(inputs.shape[0])
            return super().call(inputs)

    class Grow(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 1:
                adapt(self.model if reach == "self.model" else model, X + 2, grow=True)

    calls = []
    model = trained(layer := Counted(1))
    before = model.predict(X, verbose=0)
    model.optimizer.learning_rate = 0.0
    calls.clear()
    model.fit(X, Y, batch_size=250, callbacks=[Grow()], verbose=0)
    assert calls.count(250) == (4 if BACKEND == "torch" else 0)  # which runs eagerly
    assert (to_numpy(layer.edges)[:, -1] > 4).all()
    assert change(before, model.predict(X, verbose=0)) < 0.05


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX takes the weights out of the model")
def test_a_layer_whose_weights_are_inside_fit_refuses_to_adapt():
    model = trained(layer := FTADense(1))
    grow = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: layer.adapt(X + 2))
    with pytest.raises(RuntimeError, match=r"inside fit.*self\.model"):
        model.fit(X, Y, batch_size=250, callbacks=[grow], verbose=0)


@pytest.mark.parametrize("through", ["the model", "the layer", "a part of the model"])
def test_the_optimizers_moments_and_its_moving_average_follow(through):
    part = keras.Sequential([layer := FTADense(1, name="tiled")])
    model = trained(part, use_ema=True, ema_momentum=0.5)
    before = to_numpy(model(X))  # on JAX, Keras' `predict` frees the average of any layer
    (velocity,) = (x for x in model.optimizer.variables if x.name.endswith("kernel_velocity"))
    assert to_numpy(velocity).all()
    if through == "the layer":
        layer.adapt(X + 2, grow=True)
    else:
        adapt(model if through == "the model" else part, X + 2, grow=True)
    by_feature = to_numpy(velocity).reshape(3, 20)
    assert by_feature[:, :10].all() and not by_feature[:, -8:].any()
    model.optimizer.finalize_variable_values(model.trainable_weights)  # as `fit` does at its end
    assert change(before, to_numpy(model(X))) < 0.05


def test_optimizers_that_are_wrapped_broken_or_for_other_weights_do_no_harm():
    other = trained(FTADense(1, name="tiled"))
    others = [to_numpy(x).copy() for x in other.optimizer.variables]
    with pytest.raises(ValueError, match="ema_momentum") as half_made:
        keras.optimizers.Adam(use_ema=True, ema_momentum=2)
    model = trained(layer := FTADense(1, name="tiled"))
    inner = keras.optimizers.Adam(0.02, use_ema=True, ema_momentum=0.5)
    model.compile(keras.optimizers.LossScaleOptimizer(inner), "mse")
    model.fit(X, Y, batch_size=250, verbose=0)
    layer.adapt(X + 2, grow=True)
    refitted = to_numpy(model(X))
    inner.finalize_variable_values(model.trainable_weights)
    assert_array_equal(to_numpy(model(X)), refitted)
    np.testing.assert_equal([to_numpy(x) for x in other.optimizer.variables], others)
    del half_made  # whose traceback has kept that optimizer alive


def test_layers_with_one_name_each_find_their_own_average():
    class Twins(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = FTADense(1, name="twin"), FTADense(1, name="twin")

        def call(self, x):
            return self.first(x) - self.second(2 * x)

    adapt(model := Twins(), X)
    model.compile(keras.optimizers.Adam(0.02, use_ema=True, ema_momentum=0.5), "mse")
    model.fit(X, Y, batch_size=250, epochs=25, verbose=0)
    adapt(model, X + 2, grow=True)
    refitted = to_numpy(model(X))
    model.optimizer.finalize_variable_values(model.trainable_weights)
    assert_array_equal(to_numpy(model(X)), refitted)


@pytest.mark.parametrize("optimizer", ["ftrl", "adagrad", "adadelta", "rmsprop"])
def test_other_optimizers_go_on_learning_on_new_ground(optimizer):
    model = keras.Sequential([keras.Input((3,)), layer := FTADense(1)])
    model.compile(optimizer, "mse")
    for x in X, X + 4:
        adapt(model, x, grow=True)
        before = to_numpy(layer.kernel).copy()
        model.fit(x, Y, batch_size=500, verbose=0)
    assert np.isfinite(to_numpy(layer.kernel)).all() and to_numpy(layer.kernel)[18] != before[18]


def test_an_unbuilt_layer_that_was_given_bounds_later_has_nothing_to_refit():
    (layer := FTADense(1)).tiling = Tiling(0, 1)
    layer.adapt(X)
    assert_array_equal(to_numpy(layer.edges), fit_edges(X))


def test_a_window_without_gaps_leaves_the_model_able_to_train_on_them():
    holed = np.where(np.arange(1000)[:, None] % 7 == [0, -1, -1], np.nan, X)
    model = trained(FTADense(1), x=holed)
    adapt(model, X)
    model.fit(holed, Y, batch_size=250, verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    adapt(model, X, missing="any")
    assert_allclose(to_numpy(model(X[:1] * np.nan)), to_numpy(model.layers[0].bias)[None])


@pytest.mark.skipif(BACKEND == "jax", reason="JAX needs jax_enable_x64")
def test_a_float64_layer_tells_whole_seconds_apart():
    seconds = 1_700_000_000 + np.arange(600)[:, None]
    for layer in FTALayer(dtype="float64"), FTADense(4, dtype="float64"):
        layer.adapt(seconds)
        model = keras.Model(x := keras.Input((1,), dtype="int64"), layer(x))
        out = model.predict(seconds, verbose=0)
        assert len(np.unique(out, axis=0)) == 600 and model.output.dtype == out.dtype == "float64"


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_a_concatenate_that_rounds_raw_columns_is_named(policy):
    def advice(dtype):
        columns = keras.Input((1,)), keras.Input((1,))
        joined = layers.Concatenate(dtype=dtype)(columns)
        model = keras.Model(columns, FTADense(1, name="tiled", dtype=policy)(joined))
        adapt(model, data := (X[:, :1], 40.7 + X[:, 1:2] / 20))
        return diagnose(model, data)["tiled"].advice

    assert "1 of 2 features: 1. Under mixed precision" in advice(policy)
    assert "Concatenate" in advice(policy) and advice("float32") == "The edges fit."


def test_an_unfused_layer_grows_too():
    (layer := FTALayer(tiles=5)).adapt(X, grow=True)  # the first time, there is nothing to keep
    low = to_numpy(layer.edges)[:, 0]
    layer.adapt(X + 9, grow=True)
    assert_array_equal(to_numpy(layer.edges)[:, 0], low)
