"""Bounds from data, checkpoints and monitoring in Keras; tests/test_keras.py runs these."""

from pathlib import Path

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
from fta_core import Tiling, fta

FIXTURES = Path(__file__).parent.parent / "fixtures"
X = (np.random.default_rng(0).standard_normal((60, 3)) * [1e-4, 1, 1e5]).astype("float32")
FITTED = Tiling.from_data(X, 5, per_feature=True)
DATA = {
    "array": lambda: X,
    "table": lambda: pd.DataFrame(X),
    "generator": lambda: iter(np.split(X, 4)),
    "dataset": lambda: tf.data.Dataset.from_tensor_slices((X, X[:, 0])).batch(16),
}
COMPILES = keras.backend.backend() != "torch"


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
        assert layer.tiling == FITTED
    first, middle, last = (model := adapted(DATA[kind]())).layers
    assert first.tiling == FITTED
    want = Tiling.from_data(middle(first(X)), 5, per_feature=True)
    assert_allclose(last.tiling.edges, want.edges, atol=1e-6)
    assert diagnose(model, DATA[kind]())["first"] == fta_core.diagnose(X, FITTED)


def test_several_inputs_adapt():
    a, b = keras.Input((1,), name="a"), keras.Input((2,), name="b")
    for data in [X[:, :1], X[:, 1:]], tf.data.Dataset.from_tensors(((X[:, :1], X[:, 1:]), X)):
        tiled = FTALayer(tiles=5), FTALayer(tiles=5)
        adapt(keras.Model([a, b], [tiled[0](a), tiled[1](b)]), data)
        assert tiled[0].tiling.low + tiled[1].tiling.low == FITTED.low


def test_an_untrained_batch_norm_gives_what_training_will():
    model = keras.Sequential([keras.Input((2,)), layers.BatchNormalization(), FTALayer()])
    before = model.get_weights()
    adapt(model, X[:, 1:])
    assert_allclose(model.layers[1].tiling.high, 2.3, atol=1)
    assert_array_equal(model.get_weights(), before)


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
    assert cell.tiled.tiling == FITTED


def test_a_batch_of_scalars_has_one_feature():
    x, column = keras.Input(()), np.float32([3, 30, 50, 99])
    model = keras.Model(x, FTALayer(0, 100, tiles=5)(x))
    assert model.output_shape == (None, 5)
    assert_array_equal(model.predict(column, verbose=0), fta(column[:, None], Tiling(0, 100, 5)))
    dense = FTADense(2)
    assert dense(x).shape == (None, 2)
    dense.adapt(tf.data.Dataset.from_tensor_slices(column).batch(2))
    assert (dense.tiling.low, dense.tiling.high, tuple(dense(column).shape)) == (
        (3,),
        (99,),
        (4, 2),
    )


@pytest.mark.parametrize("model", [network, lambda: adapted(X[:9] * 2)], ids=["new", "other"])
def test_weights_files_hold_the_tiling(model, tmp_path):
    saved, model = adapted(), model()
    saved.save_weights(tmp_path / "model.weights.h5")
    model.load_weights(tmp_path / "model.weights.h5")
    assert_array_equal(model.predict(X, verbose=0), saved.predict(X, verbose=0))
    assert_array_equal(to_numpy(model(X)), to_numpy(saved(X)))
    model.load_weights(tmp_path / "model.weights.h5")  # the same tiling is always welcome
    assert len(model.get_weights()) == 4


def test_predict_never_keeps_an_old_tiling(tmp_path):
    saved, model = adapted(), adapted(X[:9] * 2)
    saved.save_weights(tmp_path / "model.weights.h5")
    model.predict(X, verbose=0)
    for change in (
        lambda: setattr(model.layers[0], "tiling", Tiling(-1, 1, 5)),
        lambda: adapt(model, X * 3),
        lambda: model.load_weights(tmp_path / "model.weights.h5"),
    ):
        if COMPILES:
            with pytest.raises(ValueError, match=r"has Spec\(Tiling.*cannot take Spec\(Tiling"):
                change()
        else:
            change()
        assert_allclose(model.predict(X, verbose=0), to_numpy(model(X)), atol=1e-5)
    clone = keras.models.clone_model(model)  # the way that the error gives
    clone.set_weights(model.get_weights())
    adapt(clone, X)
    assert clone.layers[0].tiling == FITTED


def test_weights_of_another_shape_of_tiling_are_refused(tmp_path):
    def model(features, tiles):
        return keras.Sequential([keras.Input((features,)), FTADense(3, -3, 3, tiles)])

    model(8, 20).save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(ValueError, match=r"tiles=10.*tiles=20"):
        model(16, 10).load_weights(tmp_path / "model.weights.h5")


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.tiled, self.head = FTALayer(tiles=5), FTADense(1)

    def call(self, x):
        return self.head(self.tiled(x))


@pytest.mark.parametrize("make", [network, Subclassed])
def test_whole_models_reload_and_can_adapt_again(make, tmp_path):
    adapt(saved := make(), X)
    saved.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_array_equal(to_numpy(loaded(X)), to_numpy(saved(X)))
    adapt(loaded, X * 2)
    assert loaded.layers[0].tiling.low == tuple(2 * low for low in FITTED.low)


def test_released_weights_open():
    own, x = Tiling([-1, 0, -2], [1, 2, 2], 5, eta=[0.1, 0.5, 0]), keras.Input((3,))
    hard = TALayer(tiling=[own, Tiling(-2, 2, 5)], closed="left")
    parts = FTALayer(-1, 2, 4, 0.3, "continuous"), hard, FTADense(2, tiling=own)
    model = keras.Model(x, layers.Dense(2)(layers.Concatenate()([part(x) for part in parts])))
    model.load_weights(FIXTURES / "layers-0.1.weights.h5")
    stored = np.load(FIXTURES / "tilings-0.1.npz")
    assert_allclose(to_numpy(model(stored["x"])), stored["y"], atol=1e-6)


def test_learned_bounds_are_refused():
    with pytest.raises(TypeError, match="learned scale"):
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
