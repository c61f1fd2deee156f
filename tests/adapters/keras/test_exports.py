"""Each converter with its own defaults, beside BatchNormalization as a control."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.quantization import quantize_dynamic

from fta_adapters.keras import FTADense, FTALayer, adapt
from fta_conformance.runtimes import in_onnx_runtime, in_tflite

BACKEND = keras.backend.backend()
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("default")]  # the converters warn

# Enough columns for TFLite to quantise a table of their edges, and of scales far apart.
X = np.random.default_rng(0).normal(size=(500, 64)).astype("float32") * np.float32([1, 1000] * 32)
HOLED = np.where(np.random.default_rng(1).random(X.shape) < 0.01, np.nan, X)


def onnx(model, folder, quantised):
    if BACKEND == "jax":
        pytest.importorskip("jax2onnx", reason="jax2onnx needs an older Orbax than the tests do")
    model.export(str(path := folder / "model.onnx"), format="onnx", verbose=False)
    if onnxruntime.InferenceSession(path).get_inputs()[0].shape[0] == 1:
        pytest.skip("this version of Keras fixes the batch of any model at 1")
    if quantised:
        quantize_dynamic(path, path := folder / "quantised.onnx")
    return lambda x: in_onnx_runtime(path.read_bytes(), x)[0]


def tflite(model, folder, quantised):
    if BACKEND != "tensorflow":
        pytest.skip("only on TensorFlow does Keras export a SavedModel of plain operations")
    model.export(str(folder), verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * quantised
    content = converter.convert()
    return lambda x: in_tflite(content, x)[0]


def adapted(*parts):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((64,)), *parts])
    if isinstance(parts[0], layers.BatchNormalization):
        model(X, training=True)
    else:
        adapt(model, HOLED)
    model(X)  # Keras exports only a model that has been called
    return model


@pytest.mark.parametrize("convert", [onnx, tflite])
def test_missing_values_and_infinities_come_through(convert, tmp_path):
    model, x = adapted(FTADense(3)), HOLED.copy()
    x[:2, :2] = np.inf, -np.inf
    want = model.predict(x, verbose=0)
    assert np.isfinite(want).all()
    assert_allclose(convert(model, tmp_path, quantised=False)(x), want, atol=1e-5)


@pytest.mark.parametrize("convert", [onnx, tflite])
def test_quantising_leaves_the_edges_as_they_are(convert, tmp_path):
    model = adapted(FTALayer())
    got = convert(model, tmp_path, quantised=True)(HOLED)
    assert_array_equal(got, model.predict(HOLED, verbose=0))


@pytest.mark.parametrize("convert", [onnx, tflite])
def test_a_quantised_kernel_errs_no_more_than_the_controls(convert, tmp_path):
    def error(name, *parts):
        (tmp_path / name).mkdir()
        want = (model := adapted(*parts)).predict(X, verbose=0)
        return np.std(convert(model, tmp_path / name, quantised=True)(X) - want) / want.std()

    control = error("control", layers.BatchNormalization(momentum=0), layers.Dense(32))
    assert error("ours", FTADense(32)) < control and 1e-3 < control < 0.02


def test_a_backend_that_is_not_supported_is_named(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "openvino")
    with pytest.raises(RuntimeError, match=r"FTADense does not run on Keras' openvino.*ONNX"):
        FTADense(1, -1, 1)
