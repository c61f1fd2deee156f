"""Edges from data, and monitoring, in Keras."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from keras.ops import convert_to_numpy as to_numpy
from numpy.testing import assert_allclose, assert_array_equal

import fta_core
from fta_adapters.keras import FTADense, FTALayer, RangeMonitor, TALayer, adapt, diagnose
from fta_core import Tiling, fit_edges, fta

X = (np.random.default_rng(0).standard_normal((60, 3)) * [1e-4, 1, 1e5]).astype("float32")
FITTED = fit_edges(X, 5)
DATA = {
    "array": lambda: X,
    "table": lambda: pd.DataFrame(X, columns=list("abc")),
    "generator": lambda: iter(np.split(X, 4)),
    "dataset": lambda: tf.data.Dataset.from_tensor_slices((X, X[:, 0])).batch(16),
}


def network():
    first, last = FTALayer(tiles=5, name="first"), FTADense(2, tiles=5, name="last")
    return keras.Sequential([keras.Input((3,)), first, layers.Dense(4, name="middle"), last])


def adapted(data=X):
    adapt(model := network(), data)
    return model


@pytest.mark.parametrize("kind", DATA)
def test_layers_and_models_adapt(kind):
    for layer in FTALayer(tiles=5), TALayer(tiles=5), FTADense(2, tiles=5):
        with pytest.raises(RuntimeError, match="no bounds yet"):
            layer(X)
        layer.adapt(DATA[kind]())
        assert_array_equal(to_numpy(layer.edges), FITTED)
        with pytest.raises(ValueError, match="2 features, as its input has 3"):
            layer.adapt(X[:, :2])
    first, middle, last = (model := adapted(DATA[kind]())).layers
    assert_array_equal(to_numpy(first.edges), FITTED)
    assert_allclose(to_numpy(last.edges), fit_edges(to_numpy(middle(first(X))), 5), atol=1e-6)
    assert diagnose(model, DATA[kind]())["first"] == fta_core.diagnose(X, edges=FITTED)


def test_several_inputs_adapt():
    a, b = keras.Input((1,), name="a"), keras.Input((2,), name="b")
    for data in [X[:, :1], X[:, 1:]], tf.data.Dataset.from_tensors(((X[:, :1], X[:, 1:]), X)):
        tiled = FTALayer(tiles=5), FTALayer(tiles=5)
        adapt(keras.Model([a, b], [tiled[0](a), tiled[1](b)]), data)
        assert_array_equal(np.vstack([to_numpy(layer.edges) for layer in tiled]), FITTED)


def test_an_untrained_batch_norm_gives_what_training_will():
    model = keras.Sequential([keras.Input((2,)), layers.BatchNormalization(), FTALayer()])
    before = model.layers[0].get_weights()
    adapt(model, X[:, 1:])
    assert_allclose(to_numpy(model.layers[1].edges)[:, -1], 2.3, atol=1)
    assert_array_equal(model.layers[0].get_weights(), before)


def test_a_layer_inside_a_recurrent_cell_and_a_frozen_one():
    class Cell(keras.Layer):
        state_size = 4

        def build(self, shape):
            self.tiled = FTADense(4, tiles=5)
            self.tiled.build(shape)

        def call(self, x, states):
            out = self.tiled(x) + states[0]
            return out, [out]

    model = keras.Sequential([keras.Input((5, 3)), layers.RNN(cell := Cell()), FTADense(1)])
    adapt(model, X.reshape(12, 5, 3))
    cell.trainable = False
    adapt(model, 2 * X.reshape(12, 5, 3))
    assert_array_equal(to_numpy(cell.tiled.edges)[:, ::5], FITTED[:, ::5])  # RNN repeats a step


def test_a_batch_of_scalars_has_one_feature():
    x, column = keras.Input(()), np.float32([3, 30, 50, 99])
    model = keras.Model(x, FTALayer(0, 100, tiles=5)(x))
    assert model.output_shape == (None, 5)
    assert_array_equal(model.predict(column, verbose=0), fta(column[:, None], Tiling(0, 100, 5)))
    dense = FTADense(2)
    assert dense(x).shape == (None, 2)
    dense.adapt(tf.data.Dataset.from_tensor_slices(column).batch(2))
    assert to_numpy(dense.edges)[0, ::20].tolist() == [3, 99]
    assert tuple(dense(column).shape) == (4, 2)


def test_a_layer_adapts_before_it_is_built_or_without_a_known_width():
    early, late = FTALayer(tiles=5, axis=1), FTALayer(tiles=5)
    early.adapt(X[..., None])
    with pytest.raises(ValueError, match="3 features, as its input has 4"):
        early(keras.Input((4, 1)))
    adapt(model := keras.Sequential([keras.Input((None,)), late]), X)
    assert_array_equal(to_numpy(early(X[..., None]))[..., 0], model.predict(X, verbose=0))


def test_training_on_a_table_with_gaps_and_inputs_past_the_edges():
    holed = np.where(np.arange(60)[:, None] % 7 == [0, -1, -1], np.nan, X)
    model = adapted(holed)
    model.compile("adam", "mse")
    model.fit(holed, X[:, :2].clip(-1, 1), verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    far, end = (to_numpy(model(x[None])) for x in (X.max(0) * 100, X.max(0)))
    assert_array_equal(far, end)
    assert np.isnan(to_numpy(model(np.float32([[0, np.nan, 0]])))).all()


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "float16"])
def test_half_policies_keep_float32_edges(policy):
    years = np.float32([[1990], [1991], [1993]])
    for layer in FTALayer(dtype=policy), FTADense(2, dtype=policy):
        layer.adapt(years)
        out = layer(keras.ops.cast(years, layer.variable_dtype))
        assert keras.backend.standardize_dtype(out.dtype) == layer.compute_dtype
        assert_array_equal(to_numpy(layer.edges), fit_edges(years))
        assert len(np.unique(to_numpy(keras.ops.cast(out, "float32")), axis=0)) == 3


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="JAX needs jax_enable_x64")
def test_a_float64_layer_tells_seconds_apart():
    minute, layer = 1.7e9 + np.arange(60.0)[:, None], FTALayer(dtype="float64")
    layer.adapt(minute)
    assert len(np.unique(to_numpy(layer(minute)), axis=0)) == 60


def test_learned_bounds_are_refused():
    with pytest.raises(TypeError, match="tile_position"):
        FTALayer(keras.Variable(0.0), 1)


def test_the_monitor_reaches_history_csv_and_tensorboard(tmp_path):
    model, probe = adapted(), X * [1, 1, 9]
    model.compile("sgd", "mse")
    readers = keras.callbacks.CSVLogger(tmp_path / "log.csv"), keras.callbacks.TensorBoard(tmp_path)
    callbacks = [RangeMonitor(iter(np.split(probe, 2))), *readers]
    history = model.fit(X, X[:, :2], epochs=2, callbacks=callbacks, verbose=0).history
    assert history["first/above"] == [diagnose(model, probe)["first"].above] * 2 != [0, 0]
    assert history["last/overlap_sparsity"][1] == diagnose(model, probe)["last"].overlap_sparsity
    assert_allclose(pd.read_csv(tmp_path / "log.csv")["first/above"], history["first/above"])
    assert any(b"epoch_last/below" in path.read_bytes() for path in tmp_path.glob("train/events*"))


def test_a_column_in_batches_is_one_feature():
    column = tf.data.Dataset.from_tensor_slices((X[:, 1], X[:, 0]))
    for batches in column.batch(25), column:
        (layer := FTALayer(tiles=5)).adapt(batches)
        assert_array_equal(to_numpy(layer.edges), FITTED[1:2])
    with pytest.raises(ValueError, match="could be one example or a batch of scalars"):
        FTALayer().adapt(column.batch(20, drop_remainder=True))
    with pytest.raises(TypeError, match=r"could be \(x, y\)"):
        FTALayer().adapt((X, X))


def test_a_long_column_goes_through_a_model_in_batches():
    sizes, x = [], keras.Input(())
    seen = layers.Lambda(lambda z: sizes.append(z.shape[0]) or z, output_shape=())
    adapt(keras.Model(x, FTALayer()(seen(x))), X[:, 1], batch_size=25)
    assert sizes[-3:] == [25, 25, 10]


def test_a_dataset_that_repeats_needs_steps():
    endless, model = DATA["dataset"]().repeat(), network()
    for read in lambda **k: adapt(model, endless, **k), lambda **k: diagnose(model, endless, **k):
        with pytest.raises(ValueError, match="steps="):
            read()
        read(steps=4)
    assert_array_equal(to_numpy(model.layers[0].edges), FITTED)
    (monitor := RangeMonitor(endless, steps=4)).set_model(model)
    monitor.on_epoch_end(0)
    assert monitor.reports["first"] == diagnose(model, X)["first"]


def test_a_last_batch_of_one_example_is_normalised_too():
    model = keras.Sequential([keras.Input((3,)), layers.BatchNormalization(), FTALayer()])
    adapt(model, X[:41], coverage=1, batch_size=20)
    assert_allclose(to_numpy(model.layers[1].edges)[1:, -1], 2, atol=1)
    with pytest.raises(ValueError, match="first batch has a single example"):
        adapt(model, X, batch_size=1)


def test_text_that_the_model_does_not_use():
    frame, x = pd.DataFrame({"town": "Abilene", "size": X[:, 1]}), keras.Input((), name="size")
    as_arrays = {"town": ["Abilene"] * 60, "size": X[:, 1]}
    for data in frame, dict(frame), tf.data.Dataset.from_tensor_slices(as_arrays).batch(16):
        adapt(keras.Model({"size": x}, (layer := FTALayer(tiles=5))(x)), data)
        assert_array_equal(to_numpy(layer.edges), FITTED[1:2])


def test_a_newcomers_mistakes_are_named():
    def model(*bounds):
        return keras.Sequential([keras.Input((1,)), FTADense(1, *bounds)])

    x = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.raises(TypeError, match="only the inputs, and no labels"):
        adapt(model(), x[:, :1], x[:, 1])
    with pytest.raises(ValueError, match=r"3 features, as its input has 1"):
        adapt(model(), x)
    with pytest.raises(ValueError, match=r"nothing to adapt.*without low and high"):
        adapt(model(0, 1), x[:, :1])


def test_an_endless_pydataset_needs_steps():
    class Endless(keras.utils.PyDataset):
        num_batches = None

        def __getitem__(self, index):
            return np.float32([[index], [index + 1]]), np.zeros(2)

    with pytest.raises(ValueError, match="repeats for ever"):
        FTALayer().adapt(Endless())
    (layer := FTALayer(tiles=1)).adapt(Endless(), coverage=1, steps=3)
    assert keras.ops.convert_to_numpy(layer.edges).tolist() == [[0, 3]]
