"""The kernels under TensorFlow, which no graph may hold."""

import gc
import os
import resource
import types
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from compositions import assert_matches_the_reference
from numpy.testing import assert_allclose, assert_array_equal

from fta_adapters.keras import FTADense, FTALayer
from fta_conformance import cases
from fta_conformance.suite import verify_case
from fta_conformance.targets import BY_NAME
from fta_core import (
    Spec,
    Tiling,
    fta,
    fta_matmul,
    fta_matmul_vjp,
    fta_sparse,
    fta_vjp,
    overflow,
    tile_position,
)
from fta_core._backends.tensorflow import direct
from fta_core._kernels.cpu.runtime import tensorflow as operation
from fta_core._kernels.cpu.runtime.launch import NUMPY_HOST

pytestmark = pytest.mark.filterwarnings("default")  # Keras and its backends warn of much they do

X = np.random.default_rng(0).uniform(-1, 1, (48, 3)).astype("float32")
T, Z = Tiling(-1, 1, 5), tf.constant([[0.13, 0.5]])
WEIGHT = tf.random.stateless_normal((10, 2), (0, 0))


@pytest.fixture
def launches(monkeypatch):
    """The kernels of eager calls, and of each node of a graph whenever its shapes are new."""
    tf.function(lambda z: fta(z, T))(Z)  # the check at first use has kernels of its own
    names = []

    def recording(function):
        def record(plan, *arguments, **arrays):
            names.append(plan.kernel.name.split("_")[0])
            return function(plan, *arguments, **arrays)

        return record

    monkeypatch.setattr(NUMPY_HOST, "run", recording(NUMPY_HOST.run))
    monkeypatch.setattr(operation, "describe", recording(operation.describe))
    return names


def network():
    tiled = FTALayer(-1, 1, 5), keras.layers.Dense(4), FTADense(1, -1, 1)
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), *tiled])


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_plans_each_kernel_once_per_shape_unless_xla_compiles(jit_compile, launches):
    model = network()
    model.compile("sgd", "mse", jit_compile=jit_compile)
    model.fit(X, X[:, 0], batch_size=20, epochs=3, verbose=0)  # and a last batch of 8
    kernels = ["activate", "multiply", "pull", "differentiate"]
    assert launches == ([] if jit_compile else kernels * 2)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_conformance_case_reaches_the_position_kernel(launches, mode, caplog):
    caplog.set_level("ERROR", "tensorflow")  # as the target does, but undone afterwards
    (case,) = (case for case in cases.positions() if not case.differentiated)
    target = BY_NAME[f"keras-tensorflow-{mode}"]
    assert target.takes(case)
    verify_case(target.library(), target.subject, case)
    assert launches == ["find", "activate"]


def test_positions_come_from_the_kernel_unless_a_tape_wants_their_gradient(launches):
    z = tf.constant([[-5, 0.5], [5.5, np.nan], [np.inf, 3]])
    edges, gaps = tf.constant([[0, 1, 1, 10], [0, 2, 4, 8.0]]), tf.constant([0, 1.0])
    want = [[0, 0.25], [2.5, -np.inf], [3, 1.5]]
    position = tf.function(lambda z, edges: tile_position(z, edges, gaps=gaps))
    assert_array_equal(position(z, edges), want)
    assert_array_equal(tile_position(z, edges, gaps=gaps), want)
    assert launches == ["find"] * 2

    falling = edges * [[1], [-1]]
    assert np.isnan(position(z, falling)).tolist() == [[False, True]] * 3
    with pytest.raises(ValueError, match="feature 1 has"):
        tile_position(z, falling)

    def gradients(call):
        with tf.GradientTape() as tape:
            tape.watch([z, edges])
            out = call(z, edges)
        return tape.gradient(out, [z, edges])

    want = gradients(lambda z, edges: tile_position(z, edges, gaps=gaps, impl="reference"))
    for found in gradients(position), tf.function(lambda: gradients(position))():
        for got, each in zip(found, want, strict=True):
            assert_allclose(tf.convert_to_tensor(got), tf.convert_to_tensor(each), atol=1e-6)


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
        assert b"FtaKernel" not in path.read_bytes()
    loaded = tf.saved_model.load(str(tmp_path / "module"))
    for compiled in loaded.gradients, tf.function(gradients, jit_compile=True):
        for got, each in zip(compiled(X), want, strict=True):
            assert_allclose(got, each, atol=1e-4)


@pytest.mark.slow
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


def test_a_loaded_model_differentiates_twice_and_saves_again(tmp_path, launches):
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
        assert b"FtaKernel" not in (tmp_path / name / "saved_model.pb").read_bytes()
        module = tf.saved_model.load(str(tmp_path / name))
        if name == "first":
            assert_allclose(second(module.call), want, atol=1e-4)
    assert_allclose(module.call(Z), function(Z), atol=1e-5)

    launches.clear()  # what TensorFlow derived from the loaded model costs no other its kernels
    tf.function(lambda z: fta_matmul_vjp(z, WEIGHT, fta_matmul(z, WEIGHT, T), T))(Z)
    assert launches == ["multiply", "pull"]


def test_a_tensorflow_1_graph_holds_plain_operations():
    with tf.Graph().as_default() as graph:
        fta(tf.compat.v1.placeholder("float32", (1, 2)), Tiling(0, 1, 9))
    assert "FtaKernel" not in str(graph.as_graph_def())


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


def test_a_trained_model_is_freed():
    def graphs_and_weight_left_by(middle):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), *middle()])
        model.compile("sgd", "mse")
        model.fit(X, X[:, 0], verbose=0)
        weight = weakref.ref(model.weights[0].value)
        del model
        keras.backend.clear_session()
        gc.collect()
        # Not isinstance, which raises on a weak proxy whose object is gone.
        return sum(issubclass(type(x), tf.Graph) for x in gc.get_objects()), weight() is None

    def tiled():
        return FTALayer(-1, 1, 5), keras.layers.Dense(4), FTADense(1, -1, 1)

    graphs_and_weight_left_by(tiled)  # the first has the check at first use
    control = graphs_and_weight_left_by(lambda: [keras.layers.ReLU(), keras.layers.Dense(1)])
    assert graphs_and_weight_left_by(tiled) == control


def test_a_gradient_outlives_the_function_that_first_traced_it():
    @tf.function
    def branching(z):
        return tf.cond(z[0, 0] > 0, lambda: fta_matmul(z, WEIGHT, T), lambda: z)

    tf.function(lambda z: branching(z))(Z)
    gc.collect()
    with tf.GradientTape() as tape:
        tape.watch(Z)
        y = branching(Z)
    assert_allclose(tape.gradient(y, Z), fta_matmul_vjp(Z, WEIGHT, tf.ones_like(y), T)[0], 1e-6)


def test_with_a_gpu_a_graph_keeps_half_types_unless_it_is_placed_on_the_cpu(monkeypatch):
    """A list of devices stands in for the GPU."""
    devices = [*tf.config.list_logical_devices(), tf.config.LogicalDevice("/device:GPU:0", "GPU")]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda: devices)

    def graph_of(device):
        def product(z, weight):
            with tf.device(device):
                return fta_matmul(z, weight, T)

        halves = tf.cast(Z, "bfloat16"), tf.cast(WEIGHT, "bfloat16")
        return tf.function(product).get_concrete_function(*halves).graph

    products = [op for op in graph_of(None).get_operations() if op.type == "MatMul"]
    assert [op.outputs[0].dtype for op in products] == [tf.bfloat16]
    assert "api_implements" in str(graph_of("CPU:0").as_graph_def())


def test_an_eager_call_leaves_a_weight_on_its_gpu():
    weight = types.SimpleNamespace(shape=(10, 2), device="/device:GPU:0")
    table = Spec(T).table("float32")
    assert "GPU:0" in direct.KERNELS.linear_kernels(Z, weight, table).reason


def test_a_traced_bound_points_to_tile_position():
    with pytest.raises(TypeError, match="tile_position"):
        tf.function(lambda high: Tiling(0, high), autograph=False)(tf.constant(1.0))
    with pytest.raises(TypeError, match=r"constant\. For several values of eta"):
        tf.function(lambda eta: Tiling(0, 1, eta=eta), autograph=False)(tf.constant(1.0))


def gradient(f):
    def both(z, w):
        with tf.GradientTape() as tape:
            tape.watch([z, w])
            total = tf.reduce_sum(f(z, w) ** 2)
        dz, dw = tape.gradient(total, [z, w], unconnected_gradients="zero")
        return dz + tf.reduce_sum(dw) / 9

    return both


def tangent(f):
    def forward(z, w):
        z, w = tf.identity(z), tf.identity(w)
        with tf.autodiff.ForwardAccumulator([z, w], [tf.cos(z), tf.cos(w)]) as accumulator:
            out = f(z, w)
        return accumulator.jvp(out, unconnected_gradients="zero")

    return forward


def vmap(f):
    def mapped(z, w):
        both = tf.vectorized_map(lambda z: f(z, w), tf.stack([z, 0.1 - z]))
        return both[0] + 2 * both[1]

    return mapped


def cond(f, g):
    return lambda z, w: tf.cond(tf.reduce_sum(z) > 0, lambda: f(z, w), lambda: g(z, w))


def switch(f, g):
    def chosen(z, w):
        branches = [lambda: g(z, w), lambda: f(z, w), lambda: f(-z, w)]
        return tf.switch_case(tf.argmax(z[0, 0], output_type="int32"), branches)

    return chosen


TRANSFORMS = {
    "grad": gradient,
    "jvp": tangent,
    "vmap": vmap,
    "cond": cond,
    "switch": switch,
    "scan": lambda f: lambda z, w: tf.scan(lambda z, w: z + f(z, w), tf.stack([w, -w]), z)[-1],
    "remat": tf.recompute_grad,
    "graph": lambda f: tf.function(f, autograph=False),
    "compile": lambda f: tf.function(f, autograph=False, jit_compile=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("COMPOSITIONS", 9))))
def test_random_compositions(seed):
    """Every other one runs inside a graph, and all end with a gradient."""
    own = {"sum": tf.reduce_sum, "reshape": tf.reshape, "concat": tf.concat, "stack": tf.stack}
    xp = types.SimpleNamespace(**own, sin=tf.sin)

    def around(f):
        return TRANSFORMS["graph"](gradient(f)) if seed % 2 else gradient(f)

    assert_matches_the_reference(xp, tf.constant, TRANSFORMS, seed, around, depth=2)
