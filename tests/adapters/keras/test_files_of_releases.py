"""Keras files that earlier releases saved give the outputs that they gave."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import FIXTURES, skip_before
from keras import layers
from keras.ops import convert_to_numpy as to_numpy
from numpy.testing import assert_allclose, assert_array_equal

from fta_adapters.keras import FTADense, FTALayer, TALayer, adapt
from fta_core import Tiling, fit_edges

X = (np.random.default_rng(0).lognormal(size=(60, 3)) * [1e-4, 1, 1e5]).astype("float32")
OWN = Tiling([-1, 0, -2], [1, 2, 2], 5, eta=[0.1, 0.5, 0])


def load_model(name):
    skip_before("keras", "3.16", "it cannot read the configs of its own layers in this file")
    return keras.saving.load_model(FIXTURES / name)


def assert_gives_what_it_gave(model, name):
    stored = np.load(FIXTURES / f"{name}.npz")
    assert_allclose(to_numpy(model(stored["x"])), stored["y"], atol=1e-6)


@pytest.mark.parametrize("name", ["layers-0.1", "tilings-0.1", "layers-0.2"])
def test_released_models_open(name):
    assert_gives_what_it_gave(load_model(f"{name}.keras"), name)


def test_weights_of_0_1_open():
    x, hard = keras.Input((3,)), TALayer(tiling=[OWN, Tiling(-2, 2, 5)], closed="left")
    parts = FTALayer(-1, 2, 4, 0.3, "continuous"), hard, FTADense(2, tiling=OWN)
    model = keras.Model(x, layers.Dense(2)(layers.Concatenate()([part(x) for part in parts])))
    model.load_weights(FIXTURES / "layers-0.1.weights.h5")
    assert_gives_what_it_gave(model, "tilings-0.1")


def test_weights_of_0_2_open_and_save_again_and_can_adapt(tmp_path):
    def build():
        x, hard = keras.Input((3,)), TALayer(tiles=4, closed="left")
        fused = FTADense(2, tiles=6, eta=0.3, ramp="paper"), FTADense(2, tiles=5)
        given = FTALayer(-1, 2, 4, 0.3), FTADense(2, tiling=[OWN, Tiling(-2, 2, 5)])
        parts = FTALayer(tiles=5), hard, *fused, *given
        return keras.Model(x, layers.Concatenate()([part(x) for part in parts]))

    (model := build()).load_weights(FIXTURES / "layers-0.2.weights.h5")
    model.save_weights(tmp_path / "model.weights.h5")
    (again := build()).load_weights(tmp_path / "model.weights.h5")
    model.save(tmp_path / "model.keras")
    for each in model, again, keras.saving.load_model(tmp_path / "model.keras"):
        assert_gives_what_it_gave(each, "layers-0.2")
        assert not each.non_trainable_weights
        adapt(each, X)
        assert_array_equal(to_numpy(each.non_trainable_weights[0]), fit_edges(X, 5))


def test_a_model_of_0_2_that_was_never_adapted_opens():
    model = load_model("unadapted-0.2.keras")
    with pytest.raises(RuntimeError, match="no bounds yet"):
        model(X)
    adapt(model, X)
    assert np.isfinite(to_numpy(model(X))).all()


def model_of_0_3():
    holed, whole = keras.Input((3,), name="holed"), keras.Input((3,), name="whole")
    fitted = [
        FTALayer(tiles=5, name="a"),
        TALayer(tiles=4, closed="left", name="b"),
        FTADense(2, tiles=6, eta=0.3, ramp="paper", name="c"),
        FTADense(2, tiles=5, use_bias=False, name="d"),
    ]
    given = [
        FTALayer(-1, 2, 4, 0.3, name="e"),
        FTADense(2, tiling=[OWN, Tiling(-2, 2, 5)], name="f"),
        FTALayer(tiles=5, name="g"),
    ]
    given[2].tiling = OWN
    parts = [*(layer(holed) for layer in fitted), *(layer(whole) for layer in given)]
    return keras.Model([holed, whole], layers.Concatenate(name="joined")(parts), name="model")


@pytest.mark.parametrize("kind", ["keras", "weights.h5", "orbax", "ckpt"])
def test_files_of_0_3_open(kind):
    path, stored = FIXTURES / f"layers-0.3.{kind}", np.load(FIXTURES / "layers-0.3.npz")
    model = load_model(path.name) if kind == "keras" else model_of_0_3()
    if kind == "orbax":
        skip_before("keras", "3.16", "Orbax is not tested")
    if kind == "ckpt":
        if keras.backend.backend() != "tensorflow":
            pytest.skip("tf.train.Checkpoint takes only TensorFlow's variables")
        tf.train.Checkpoint(model=model).read(str(path / "model")).assert_consumed()
    elif kind != "keras":
        model.optimizer = keras.optimizers.SGD() if kind == "orbax" else None
        model.load_weights(str(path))
    got = model.predict([stored["holed"], stored["x"]], verbose=0)
    assert_allclose(got, stored["y"], atol=1e-6, equal_nan=False)


def test_a_model_of_0_3_that_was_never_adapted_opens():
    model = load_model("unadapted-0.3.keras")
    with pytest.raises(RuntimeError, match="no bounds yet"):
        model([X, X])
    adapt(model, [X, X])
    assert_array_equal(to_numpy(model.get_layer("g").edges), fit_edges(X, 5))


@pytest.mark.filterwarnings("ignore:Skipping nested container")  # as Keras tries again
def test_weights_without_edges_are_not_put_on_other_edges():
    """A file of 0.1 has no record to say which bounds its weights were learned on."""
    x, hard = keras.Input((3,)), TALayer(tiling=[OWN, Tiling(-2, 2, 5)], closed="left")
    parts = FTALayer(-1, 2, 4, 0.3, "continuous"), hard, FTADense(2, tiles=5)
    model = keras.Model(x, layers.Dense(2)(layers.Concatenate()([part(x) for part in parts])))
    adapt(model, X)
    with pytest.raises(ValueError, match="The layer has not changed"):
        model.load_weights(FIXTURES / "layers-0.1.weights.h5")
