"""The layers in Keras. `./dev test` runs this folder once for each of Keras' backends."""

import keras
import numpy as np
import pytest
from helpers import skip_before
from keras import layers
from keras.ops import convert_to_numpy as to_numpy
from keras.src.testing import TestCase
from numpy.testing import assert_allclose, assert_array_equal

from fta_adapters.keras import FTADense, FTALayer, TALayer
from fta_core import Tiling, fta

X = np.random.default_rng(0).uniform(-1, 1, (64, 3)).astype("float32")
Y = np.sin(3 * X).sum(axis=1, keepdims=True)


def network():
    keras.utils.set_random_seed(0)
    tiled = FTALayer(-1, 1, 8, ramp="continuous")
    return keras.Sequential([keras.Input((3,)), layers.Dense(8), tiled, layers.Dense(1)])


def assert_learns(model, **options):
    before = model.get_weights()[0]
    model.compile(keras.optimizers.Adam(0.02), "mse", **options)
    loss = model.fit(X, Y, batch_size=24, epochs=15, verbose=0).history["loss"]
    assert loss[-1] < loss[0] / 4
    assert not np.array_equal(model.get_weights()[0], before)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit(jit_compile):
    if jit_compile and keras.backend.backend() == "torch":
        skip_before("keras", "3.16", "its own loss may not compile")
    assert_learns(network(), jit_compile=jit_compile)


def test_unknown_batch_and_time():
    inputs = keras.Input((None, 3))
    model = keras.Model(inputs, FTALayer(-1, 1, 5)(inputs))
    assert model.output_shape == (None, None, 15)
    for steps in 2, 4, 8:
        x = X.reshape(-1, steps, 3)
        assert_array_equal(model.predict(x, batch_size=5, verbose=0), fta(x, Tiling(-1, 1, 5)))


def test_masks_reach_later_layers():
    model = keras.Sequential([layers.Masking(), FTALayer(-1, 1), layers.GlobalAveragePooling1D()])
    padded = np.concatenate([X[:2], np.zeros((3, 3), "float32")])
    assert_allclose(to_numpy(model(padded[None])), to_numpy(model(X[None, :2])), rtol=1e-6)


def test_a_mask_grows_with_a_tiled_axis():
    mask = TALayer(0, 1, 2, axis=1).compute_mask(X[None, :2], np.array([[True, False]]))
    assert to_numpy(mask).tolist() == [[True, True, False, False]]


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_mixed_precision_rounds_only_the_output(half):
    layer = FTALayer(-1, 1, dtype=f"mixed_{half}")
    assert layer(keras.Input((3,))).dtype == half
    want = keras.ops.cast(fta(X, layer.tiling), half)
    assert_array_equal(*(to_numpy(keras.ops.cast(y, "float32")) for y in (layer(X), want)))


def test_fit_in_mixed_precision():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        assert_learns(network())
    finally:
        keras.config.set_dtype_policy("float32")


def test_clone_model():
    model = keras.Sequential([keras.Input((3,)), FTALayer(-1, 2, 3, 0.2), TALayer(0, 1, 2, "left")])
    assert_array_equal(to_numpy(keras.models.clone_model(model)(X)), to_numpy(model(X)))


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="a SavedModel needs torch-xla")
def test_export(tmp_path):
    import tensorflow as tf

    model = network()
    model.export(str(tmp_path), verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    assert_allclose(served.serve(X[:5]), model.predict(X[:5], verbose=0), atol=1e-6)


def test_in_a_tf_data_pipeline():
    import tensorflow as tf

    (batch,) = tf.data.Dataset.from_tensors(X).map(FTALayer(-1, 1))
    assert_array_equal(batch, fta(X, Tiling(-1, 1)))


def test_numpy_numbers_as_settings(tmp_path):
    one, x = np.int64(1), keras.Input((3,))
    parts = FTALayer(-one, one, one, axis=-one), TALayer(tiles=one, axis=one), FTADense(one, -1, 1)
    parts[1].adapt(X)
    model = keras.Sequential([x, *parts])
    keras.models.clone_model(model).save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").layers[0].tiling == parts[0].tiling


@pytest.mark.filterwarnings("ignore:`shuffle=True` was passed", "ignore:.*any trainable weights")
class TestKerasOwnChecks(TestCase):
    def test_each_layer(self):
        for kind, more, width in (FTALayer, {}, 15), (TALayer, {}, 15), (FTADense, {"units": 2}, 2):
            self.run_layer_test(
                kind,
                init_kwargs={"low": -1, "high": 1, "tiles": 5, **more},
                input_shape=(4, 3),
                expected_output_shape=(4, width),
                expected_num_trainable_weights=2 * len(more),
                expected_num_non_trainable_weights=0,
                supports_masking=True,
            )


def test_refuses_to_be_a_dense_activation():
    with pytest.raises(ValueError, match="cannot be the activation of Dense"):
        layers.Dense(4, activation=FTALayer(-1, 1))(X)


def test_a_bad_axis_fails_when_the_model_is_built():
    with pytest.raises(ValueError, match="axis 2"):
        FTALayer(-1, 1, axis=2)(keras.Input((3,)))
