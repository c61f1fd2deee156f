"""FTADense, tilings and diagnosis in Keras."""

import keras
import numpy as np
import pytest
from helpers import skip_before
from keras import layers
from keras.ops import convert_to_numpy as to_numpy
from numpy.testing import assert_allclose, assert_array_equal

import fta_core
from fta_adapters.keras import FTADense, FTALayer, TALayer, diagnose
from fta_core import Tiling

X = np.random.default_rng(0).uniform(-1, 1, (48, 3)).astype("float32")
OWN = Tiling([-1, 0, -2], [1, 2, 2], 5, eta=[0.1, 0.5, 0])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_trains_as_the_unfused_pair_does(jit_compile):
    if jit_compile and keras.backend.backend() == "torch":
        skip_before("keras", "3.16", "its own loss may not compile")
    options = {"activation": "tanh", "kernel_regularizer": "l2", "bias_initializer": "ones"}
    heads = [FTADense(2, -1, 1, **options)], [FTALayer(-1, 1), layers.Dense(2, **options)]
    fused, pair = (keras.Sequential([keras.Input((3,)), layers.Dense(4), *head]) for head in heads)
    fused.set_weights(before := pair.get_weights())
    for model in fused, pair:
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit_compile)
        model.fit(X, X[:, :2], batch_size=16, shuffle=False, verbose=0)
    for got, want, start in zip(fused.get_weights(), pair.get_weights(), before, strict=True):
        assert_allclose(got, want, atol=1e-5)
        assert not np.array_equal(got, start)


def test_unknown_time_masks_and_mixed_precision():
    skip_before("keras", "3.16", "a cast between layers may drop the mask")
    head = FTADense(2, -1, 1, dtype="mixed_bfloat16")
    pool = layers.GlobalAveragePooling1D()
    model = keras.Sequential([keras.Input((None, 3)), layers.Masking(), head, pool])
    padded = np.concatenate([X[:2], np.zeros((3, 3), "float32")])
    assert keras.backend.standardize_dtype(head(X).dtype) == "bfloat16"
    assert_allclose(*(model.predict(x[None], verbose=0) for x in (padded, X[:2])), atol=1e-6)


def test_every_form_of_tiling_is_saved(tmp_path):
    x, several = keras.Input((3,)), [OWN, Tiling(-2, 2, 5)]
    parts = [
        FTALayer.from_tiling(OWN),
        FTALayer.from_tiling(several),
        TALayer.from_tiling(several, closed="left"),
        FTADense.from_tiling(several, units=2, activation="relu", use_bias=False),
    ]
    model = keras.Model(x, layers.Concatenate()([part(x) for part in parts]))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert model.output_shape == (None, 15 + 30 + 30 + 2)
    assert_array_equal(to_numpy(loaded(X)), to_numpy(model(X)))
    assert keras.models.clone_model(model).get_layer(parts[1].name).tiling == tuple(several)


def test_a_wrong_feature_count_fails_when_the_model_is_built():
    for layer in FTALayer.from_tiling(OWN), FTADense.from_tiling(OWN, units=1):
        with pytest.raises(ValueError, match="3 features, as its input has 4"):
            layer(keras.Input((4,)))


def test_diagnose_reaches_nested_layers():
    inner = keras.Sequential([FTADense(1, 0, 1, name="second")])
    model = keras.Sequential([layers.Dropout(0.5), FTALayer(-9, 9, name="first"), inner])
    reports = diagnose(model, X)
    assert list(reports) == ["first", "second"]
    assert reports["first"] == fta_core.diagnose(X, Tiling(-9, 9))
    assert "call" not in vars(model.get_layer("first"))


def test_diagnose_leaves_out_padding():
    model = keras.Sequential([layers.Masking(), FTALayer(-1, 1, name="tiled")])
    padded = np.concatenate([X, np.zeros_like(X)])[None]
    assert diagnose(model, padded)["tiled"] == fta_core.diagnose(X, Tiling(-1, 1))


@pytest.mark.filterwarnings("ignore:.*do not support quantization")  # FTALayer has no weights
def test_quantization_and_lora_by_way_of_the_unfused_pair():
    want = to_numpy((fused := FTADense(8, tiling=OWN, activation="tanh"))(X))
    model = keras.Sequential([keras.Input((3,)), *fused.to_layers()])
    assert_allclose(to_numpy(model(X)), want, atol=1e-6)
    model.quantize("int8")
    assert "int8" in str(model.layers[1].kernel.dtype)
    assert_allclose(to_numpy(model(X)), want, atol=0.03)
    with pytest.raises(ValueError, match="quantized"):
        FTADense.from_layers(*model.layers)

    tiled, dense = fused.to_layers()
    dense.enable_lora(2)
    dense.lora_kernel_b.assign(np.ones((2, 8), "float32"))
    tuned = to_numpy(dense(tiled(X)))
    assert_allclose(to_numpy(FTADense.from_layers(tiled, dense)(X)), tuned, atol=1e-5)
    assert abs(tuned - want).max() > 0.1 and np.array_equal(to_numpy(fused(X)), want)


def test_variables_count_as_the_backends_arrays():
    z, weight = keras.Variable(X), keras.Variable(np.ones((15, 2), "float32"))
    out = fta_core.fta_matmul(z, weight, OWN)
    assert keras.ops.is_tensor(out) and keras.ops.is_tensor(fta_core.fta(z, OWN))
    assert_allclose(to_numpy(out), fta_core.fta(X, OWN) @ to_numpy(weight), atol=1e-5)


def test_settings_that_would_mislead_are_refused():
    with pytest.raises(TypeError, match="already sets tiles"):
        FTALayer.from_tiling(OWN, tiles=7)
    with pytest.raises(ValueError, match="cannot be the activation of FTADense"):
        FTADense(2, -1, 1, activation=FTALayer(-1, 1))(X)


def test_what_cannot_be_fused_is_named():
    def dense(inputs):
        (layer := keras.layers.Dense(2)).build((None, inputs))
        return layer

    (quantized := dense(20)).quantize("int8")
    for pair, cause in [
        ((FTALayer(0, 1, axis=1), dense(20)), "axis -1"),
        ((FTALayer(0, 1), quantized), "quantized to int8"),
        ((FTALayer(0, 1), dense(30)), "no multiple of 20"),
    ]:
        with pytest.raises(ValueError, match=cause):
            FTADense.from_layers(*pair)
    with pytest.raises(ValueError, match="known last dimension"):
        FTADense(2, 0, 1).build((None, None))
