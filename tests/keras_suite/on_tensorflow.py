"""The kernels under TensorFlow, which no graph may hold. tests/test_keras.py runs these."""

import resource

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from fta_adapters.keras import FTADense, FTALayer
from fta_core import Tiling, fta, fta_matmul, fta_matmul_vjp, fta_sparse, fta_vjp, overflow
from fta_core._kernels.cpu.launch import NUMPY_HOST

X = np.random.default_rng(0).uniform(-1, 1, (48, 3)).astype("float32")
T, Z = Tiling(-1, 1, 5), tf.constant([[0.13, 0.5]])
WEIGHT = tf.random.stateless_normal((10, 2), (0, 0))


@pytest.fixture
def launches(monkeypatch):
    names, run = [], NUMPY_HOST.run

    def record(plan, **arrays):
        names.append(plan.kernel.name.split("_")[1])
        return run(plan, **arrays)

    monkeypatch.setattr(NUMPY_HOST, "run", record)
    return names


def network():
    tiled = FTALayer(-1, 1, 5), keras.layers.Dense(4), FTADense(1, -1, 1)
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), *tiled])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_runs_each_kernel_once_a_step_unless_xla_compiles(jit_compile, launches):
    model = network()
    model.compile("sgd", "mse", jit_compile=jit_compile)
    model.fit(X, X[:, 0], batch_size=20, verbose=0)
    assert launches == ([] if jit_compile else ["forward", "product", "gradients", "backward"] * 3)


def test_a_training_function_that_has_run_the_kernels_saves_without_them(tmp_path, launches):
    model, module = network(), tf.Module()

    @tf.function(input_signature=[tf.TensorSpec((None, 3))])
    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x, training=True))
        return tape.gradient(loss, model.trainable_weights)

    want = gradients(X)
    assert len(launches) == 4
    module.weights, module.gradients = [w.value for w in model.weights], gradients
    tf.saved_model.save(module, str(tmp_path / "module"))
    model.export(str(tmp_path / "model"), verbose=False)
    for path in tmp_path.glob("*/saved_model.pb"):
        assert b"PyFunc" not in path.read_bytes()
    loaded = tf.saved_model.load(str(tmp_path / "module"))
    for compiled in loaded.gradients, tf.function(gradients, jit_compile=True):
        for got, each in zip(compiled(X), want, strict=True):
            assert_allclose(got, each, atol=1e-4)


def test_new_shapes_compile_nothing_and_keep_no_memory():
    model = keras.Sequential([keras.Input((None, 3)), FTALayer(-1, 1, 5), FTADense(1, -1, 1)])
    call = tf.function(model, input_signature=[tf.TensorSpec((None, None, 3))])
    assert "_XlaMustCompile" not in str(call.get_concrete_function().graph.as_graph_def())
    call(tf.zeros((40, 25, 3)))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for batch in range(1, 41):
        for steps in range(1, 26):
            call(tf.zeros((batch, steps, 3)))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 20_000  # kB


@pytest.mark.parametrize("wrap", [tf.function, lambda f: f], ids=["graph", "eager"])
def test_every_kind_of_derivative(wrap):
    def derivatives(impl):
        with tf.GradientTape() as outer:
            outer.watch([Z, WEIGHT])
            with tf.GradientTape() as inner:
                inner.watch([Z, WEIGHT])
                y = fta_matmul(Z, WEIGHT, T, impl) ** 2 + fta(Z, T, impl=impl)[:, :2] ** 2
            first, of_weight = inner.gradient(y, [Z, WEIGHT])
            penalty = tf.reduce_sum(first**2) + tf.reduce_sum(of_weight**2)
        with tf.autodiff.ForwardAccumulator(Z, tf.ones_like(Z)) as forward:
            tiles = fta(Z, T, impl=impl)
            nested = tf.function(lambda z, w: fta_matmul(z, w, T, impl))(Z, WEIGHT)
        with tf.GradientTape() as tape:
            tape.watch(Z)
            y = fta_matmul(Z, WEIGHT, T, impl)
        with tf.GradientTape() as around:
            around.watch([Z, WEIGHT])
            with tf.GradientTape() as within:
                within.watch(Z)
                squares = fta_matmul(Z, WEIGHT, T, impl) ** 2
            mapped = tf.vectorized_map(lambda z: fta(z, T, impl=impl) ** 2, Z)
            total = tf.reduce_sum(mapped) + tf.reduce_sum(within.batch_jacobian(squares, Z) ** 2)
        second = *outer.gradient(penalty, [Z, WEIGHT]), *around.gradient(total, [Z, WEIGHT])
        return first, *second, *forward.jvp([tiles, nested]), tape.jacobian(y, Z), mapped

    for got, want in zip(wrap(derivatives)("auto"), derivatives("reference"), strict=True):
        assert_allclose(got, want, 1e-5, 1e-4)


def test_a_loaded_model_differentiates_twice_and_saves_again(tmp_path):
    def second(function):
        with tf.GradientTape() as outer:
            outer.watch(Z)
            with tf.GradientTape() as inner:
                inner.watch(Z)
                y = function(Z)
            first = inner.gradient(y, Z)
        with tf.autodiff.ForwardAccumulator(Z, tf.ones_like(Z)) as forward:
            y = function(Z)
        return outer.gradient(first, Z), forward.jvp(y)

    def function(z, impl="auto"):
        return fta_matmul(z, WEIGHT, T, impl) ** 2

    def wrapped(call):
        return tf.function(lambda z: call(z), [tf.TensorSpec((1, 2))])

    want, module = second(lambda z: function(z, "reference")), tf.Module()
    for name in "first", "again":
        outer = tf.Module()
        outer.inner, outer.call = module, wrapped(getattr(module, "call", function))
        tf.saved_model.save(outer, str(tmp_path / name))
        module = tf.saved_model.load(str(tmp_path / name))
        if name == "first":
            assert_allclose(second(module.call), want, atol=1e-4)
    assert_allclose(module.call(Z), function(Z), atol=1e-5)


def test_a_tensorflow_1_graph_holds_no_callback():
    with tf.Graph().as_default() as graph:
        fta(tf.compat.v1.placeholder("float32", (1, 2)), Tiling(0, 1, 9))
    assert "PyFunc" not in str(graph.as_graph_def())


def test_unknown_shapes_and_no_autograph_warning(caplog):
    def by_hand(z):
        weights = tf.stack([WEIGHT, WEIGHT])
        out = fta_matmul(z, weights, T)
        rows = fta_matmul_vjp(z, WEIGHT, out[0], T, sparse=True)[1]
        others = *fta_sparse(z, T), overflow(z, T), *rows
        return fta_vjp(z, fta(z, T), T), *fta_matmul_vjp(z, weights, out, T), *others

    tf.get_logger().addHandler(caplog.handler)
    unknown = tf.function(by_hand, input_signature=[tf.TensorSpec((None, None))])
    for got, want in zip(unknown(Z), by_hand(Z), strict=True):
        assert_allclose(got, want, atol=1e-5)
    assert "AutoGraph" not in caplog.text


@pytest.mark.parametrize(
    ("z", "cause"),
    [
        (tf.ragged.constant([[1.0], []]), "RaggedTensor.*flat_values"),
        (tf.sparse.eye(2), "SparseTensor.*to_dense"),
        (tf.data.Dataset.from_tensors(X), "TensorDataset.*dataset.map"),
    ],
)
def test_what_is_no_dense_tensor_is_named(z, cause):
    with pytest.raises(TypeError, match=cause):
        fta(z, T)


def test_the_kernels_cannot_be_insisted_on_under_xla():
    with pytest.raises(RuntimeError, match="XLA compiles the reference"):
        tf.function(lambda z: fta(z, T, impl="kernel"), jit_compile=True)(Z)
