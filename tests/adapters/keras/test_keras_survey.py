"""`adapt` and `diagnose` take what a Keras model takes, and leave the rest of it as it was."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from keras.ops import convert_to_numpy as to_numpy
from numpy.testing import assert_allclose, assert_array_equal

from fta_adapters.keras import FTADense, FTALayer, adapt, diagnose
from fta_core import fit_edges

X = np.random.default_rng(0).lognormal(size=(60, 3)).astype("float32")


def test_another_thread_gets_the_models_own_outputs():
    def call_from_another_thread(z):
        if z.shape[0] == 30:
            outputs.append(to_numpy(pool.submit(model, X).result()))
        return z

    first = layers.Lambda(call_from_another_thread, output_shape=(3,))
    parts = first, layers.BatchNormalization(), FTALayer(), FTADense(2)
    adapt(model := keras.Sequential([keras.Input((3,)), *parts]), X)
    want, outputs = to_numpy(model(X)), []
    with ThreadPoolExecutor() as pool:
        adapt(model, X**2, batch_size=30)
    assert_array_equal(outputs, [want] * 6)
    assert not np.array_equal(to_numpy(model(X)), want)


def test_an_untrained_batch_norm_gives_exactly_what_training_will_and_stays_as_it_was():
    padded = np.concatenate([X.reshape(6, 10, 3), np.zeros((6, 4, 3), "float32")], axis=1)
    for x, first in (X, layers.Identity()), (padded, layers.Masking()):
        norm, tiled = layers.BatchNormalization(epsilon=0.5), FTALayer()
        model = keras.Sequential([keras.Input(x.shape[1:]), first, norm, tiled])
        weights, config, attributes = norm.get_weights(), norm.get_config(), set(vars(norm))
        adapt(model, x)
        assert_array_equal(norm.get_weights(), weights)
        assert norm.get_config() == config and set(vars(norm)) == attributes
        want = fit_edges((X - X.mean(0)) / np.sqrt(X.var(0) + 0.5))
        assert_allclose(to_numpy(tiled.edges), want, atol=1e-5)


@pytest.mark.parametrize("change", ["moving_mean", "moving_variance", "trainable"])
def test_a_batch_norm_that_has_statistics_or_is_frozen_uses_its_own(change):
    norm = layers.BatchNormalization()
    model = keras.Sequential([keras.Input((3,)), norm, FTALayer(-3, 3, name="tiled")])
    assert diagnose(model, X + 100)["tiled"].above < 0.05
    if change == "trainable":
        norm.trainable = False
    else:
        getattr(norm, change).assign(np.full(3, 2, "float32"))
    assert diagnose(model, X + 100)["tiled"].above == 1


@pytest.mark.parametrize("is_built", [True, False])
def test_a_stateful_lstm_carries_its_states_from_batch_to_batch_and_then_has_its_own(is_built):
    x, lstm, tiled = X.reshape(12, 5, 3), layers.LSTM(2, stateful=True), FTALayer(name="tiled")
    model = keras.Sequential([*[keras.Input((5, 3), batch_size=4)] * is_built, lstm, tiled])
    if is_built:
        lstm(x[:4])
        states = [to_numpy(state) for state in lstm.states]
    else:
        states = np.zeros((2, 4, 2))
    adapt(model, x, batch_size=None if is_built else 4)
    assert diagnose(model, x)["tiled"].above == 0
    assert_array_equal([to_numpy(state) for state in lstm.states], states)
    hidden = np.vstack([to_numpy(lstm(batch)) for batch in np.split(x, 3)])
    assert_allclose(to_numpy(tiled.edges), fit_edges(hidden), atol=1e-6)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only it has tensors of text")
@pytest.mark.parametrize("as_text", [tf.constant, np.array, lambda x: np.array(x, object)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_numbers_beside_text(as_text, dtype):
    inputs = {
        "size": keras.Input((3,), name="size"),
        "town": keras.Input((1,), None, "string", name="town"),
    }
    code = layers.StringLookup(vocabulary=["a", "b"], output_mode="one_hot")(inputs["town"])
    tiled = FTALayer(name="tiled")
    model = keras.Model(inputs, FTADense(1)(layers.Concatenate()([tiled(inputs["size"]), code])))
    data = {"size": X.astype(dtype), "town": as_text([["a"], ["b"]] * 30)}
    adapt(model, data, batch_size=25)
    assert_array_equal(to_numpy(tiled.edges), fit_edges(X))
    assert diagnose(model, data)["tiled"].above == 0


def test_numpy_beside_the_backends_tensors():
    a, b, tiled = keras.Input((1,), name="a"), keras.Input((2,), name="b"), FTALayer()
    model = keras.Model({"a": a, "b": b}, tiled(layers.Concatenate()([a, b])))
    adapt(model, {"a": X[:, :1], "b": keras.ops.convert_to_tensor(X[:, 1:])})
    assert_array_equal(to_numpy(tiled.edges), fit_edges(X))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="it is TensorFlow's decorator")
def test_a_compiled_call_keeps_nothing_of_the_survey():
    class Model(keras.Model):
        def build(self, shape):
            self.tiled = FTALayer()
            self.tiled.build(shape)

        @tf.function
        def call(self, x):
            return self.tiled(x)

    (model := Model()).build((None, 3))
    adapt(model, X)
    assert_array_equal(model(X), model.tiled(X))
    assert not tf.config.functions_run_eagerly()


def test_layers_that_share_a_name_each_get_a_report():
    parts = [keras.Sequential([FTALayer(0, 1, 2, name="tiled")]) for _ in range(2)]
    assert list(diagnose(keras.Sequential(parts), X)) == ["tiled", "tiled (1)"]


def test_a_model_that_is_not_built_reads_an_iterator_whole_and_runs_for_inference():
    class Model(keras.Model):
        def build(self, shape):
            self.tiled = FTALayer()

        def call(self, x, training=True):
            return self.tiled(x * (2 if training else 1))

    adapt(model := Model(), iter(np.split(X, 3)))
    assert_array_equal(to_numpy(model.tiled.edges), fit_edges(X))


def test_lists_of_numbers_and_tables_are_inputs():
    a, b, tiled = keras.Input((), name="a"), keras.Input((), name="b"), FTALayer()
    model = keras.Model([a, b], tiled(keras.ops.stack([a, b], 1)))
    columns = {"b": X[:, 1].tolist(), "a": X[:, 0].tolist()}
    for data in columns, pd.DataFrame(columns), (columns["a"], columns["b"]):
        adapt(model, data)
        assert_array_equal(to_numpy(tiled.edges), fit_edges(X[:, :2]))


def test_an_untrained_batch_norm_on_an_inner_axis_in_half_precision():
    norm, tiled = layers.BatchNormalization(axis=1), FTALayer(-3, 3, axis=1, name="tiled")
    model = keras.Sequential([keras.Input((3, 4), dtype="float16"), norm, tiled])
    assert 0 < diagnose(model, (1000 * X).reshape(15, 3, 4).astype("float16"))["tiled"].above < 0.05
