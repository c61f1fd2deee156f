"""Whatever moves a Keras model's weights moves its function."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import skip_before
from keras import layers
from keras.ops import convert_to_numpy as to_numpy
from numpy.testing import assert_allclose, assert_array_equal

from fta_adapters.keras import FTADense, FTALayer, adapt
from fta_core import Tiling, fit_edges

BACKEND = keras.backend.backend()
X = (np.random.default_rng(0).lognormal(size=(60, 3)) * [1e-4, 1, 1e5]).astype("float32")
OWN = Tiling([-1, 0, -2], [1, 2, 2], 5, eta=[0.1, 0.5, 0])


def network(data=None):
    first, last = FTALayer(tiles=5, name="first"), FTADense(2, tiles=5, name="last")
    middle = layers.Dense(4, name="middle")
    model = keras.Sequential([keras.Input((3,)), first, middle, last], name="network")
    if data is not None:
        adapt(model, data)
    return model


def control(data):
    """Keras' own layer with weights that come from data."""
    norm, last = layers.BatchNormalization(momentum=0, name="first"), layers.Dense(2, name="last")
    model = keras.Sequential([keras.Input((3,)), norm, last], name="network")
    model(data, training=True)
    return model


def set_weights(source, target, folder):
    target.set_weights(source.get_weights())


def polyak(source, target, folder):
    for _ in range(40):
        pairs = zip(source.get_weights(), target.get_weights(), strict=True)
        target.set_weights([0.5 * new + 0.5 * old for new, old in pairs])


def weights_file(source, target, folder):
    source.save_weights(folder / "model.weights.h5")
    target.load_weights(folder / "model.weights.h5")


def tf_checkpoint(source, target, folder):
    if BACKEND != "tensorflow":
        pytest.skip("tf.train.Checkpoint takes only TensorFlow's variables")
    path = tf.train.Checkpoint(model=source).save(str(folder / "model"))
    tf.train.Checkpoint(model=target).restore(path).assert_existing_objects_matched()


def orbax(source, target, folder):
    skip_before("keras", "3.16", "Orbax is not tested")
    saver = keras.callbacks.OrbaxCheckpoint(str(folder), save_on_background=False)
    for model in source, target:
        model.optimizer = keras.optimizers.SGD()  # the callback saves it
    saver.set_model(source)
    saver.on_epoch_end(0, {})
    saver.on_train_end()
    target.load_weights(str(folder))


@pytest.mark.parametrize("make", [network, control])
@pytest.mark.parametrize("move", [set_weights, polyak, weights_file, tf_checkpoint, orbax])
def test_a_model_that_has_run_takes_the_sources_function(move, make, tmp_path):
    source, target = make(X), make(3 * X[:9])
    target.predict(X, verbose=0)
    move(source, target, tmp_path)
    for got in target.predict(X, verbose=0), to_numpy(target(X)):
        assert_allclose(got, to_numpy(source(X)), atol=1e-5)


@pytest.mark.parametrize("move", [set_weights, weights_file, tf_checkpoint])
def test_a_new_model_needs_no_data(move, tmp_path):
    move(source := network(X), target := network(), tmp_path)
    assert_allclose(target.predict(X, verbose=0), to_numpy(source(X)), atol=1e-6)


def as_sequential(first, last):
    return keras.Sequential([keras.Input((3,)), first, last], name="network")


def as_functional(first, last):
    return keras.Model(x := keras.Input((3,)), last(first(x)), name="network")


def as_subclass(first, last):
    model = Subclassed(name="network")
    model.tiled, model.head = first, last
    model(keras.Input((3,)))
    return model


@pytest.mark.filterwarnings("ignore:`build..` was called on layer")  # as for any subclass
@pytest.mark.parametrize("join", [as_sequential, as_functional, as_subclass])
def test_orbax_finds_layers_that_were_adapted_before_they_joined_a_model(join, tmp_path):
    def parts():
        return FTALayer(tiles=5, name="first"), FTADense(2, tiles=5, name="last")

    first, last = parts()
    first.adapt(X)
    last.adapt(first(X))
    source, target = join(first, last), join(*parts())
    adapt(target, 3 * X[:9])
    assert [w.path for w in source.weights] == [w.path for w in target.weights]
    orbax(source, target, tmp_path)
    assert_array_equal(to_numpy(target(X)), to_numpy(source(X)))


def test_adapting_after_fit_reaches_the_compiled_functions():
    (model := network(3 * X[:9])).compile(keras.optimizers.SGD(0.0), "mse")
    y = np.zeros((60, 2), "float32")
    model.fit(X, y, batch_size=60, verbose=0)
    adapt(model, X)
    (loss,) = model.fit(X, y, batch_size=60, verbose=0).history["loss"]
    assert_array_equal(to_numpy(model.layers[0].edges), fit_edges(X, 5))
    assert_allclose(loss, np.mean(to_numpy(model(X)) ** 2), rtol=1e-5)
    assert [weight.name for weight in model.layers[0].non_trainable_weights] == ["edges", "gaps"]


def test_a_pipeline_reads_the_edges_as_it_runs():
    (layer := FTALayer(tiles=5)).adapt(3 * X[:9])
    tiled = tf.data.Dataset.from_tensors(X).map(layer)
    layer.adapt(X)
    assert_array_equal(next(iter(tiled)), to_numpy(layer(X)))


@pytest.mark.parametrize(
    "run", ["__call__", "predict", "predict_on_batch", "fit", "evaluate", "train_on_batch"]
)
def test_a_model_that_was_never_adapted_raises_and_loses_nothing(run):
    arguments = (X,) if run == "__call__" or "predict" in run else (X, X[:, :2].clip(0, 1))
    for model in network(), keras.models.clone_model(network(X)):
        model.compile("adam", "mse")
        before = model.get_weights()
        for _ in range(2):
            with pytest.raises((RuntimeError, ValueError), match="no bounds yet"):
                np.asarray(getattr(model, run)(*arguments))
        np.testing.assert_equal(model.get_weights(), before)
    adapt(model, X)
    getattr(model, run)(*arguments)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX would need a callback")
@pytest.mark.parametrize("move", [None, set_weights, weights_file, orbax])
def test_the_step_of_an_adapted_model_holds_no_callback(move, tmp_path, monkeypatch):
    model = network(None if move else X)
    if move:
        move(network(X), model, tmp_path)
    monkeypatch.setattr("jax.pure_callback", None)
    model.compile("sgd", "mse")
    assert np.isfinite(model.fit(X, X[:, :2].clip(0, 1), verbose=0).history["loss"]).all()


@pytest.mark.parametrize(
    "saved",
    [
        lambda: FTADense(7, -3, 3, 5),
        lambda: FTADense(7, tiles=5, eta=2),
        lambda: FTADense(2, -3, 3, 5, use_bias=False),
        lambda: FTADense(2, tiles=5, eta=2, use_bias=False),
        lambda: FTALayer(tiles=5, eta=2),
    ],
)
@pytest.mark.parametrize("bounds", [{}, {"low": 0, "high": 9}], ids=["edges", "given"])
def test_a_refused_or_skipped_load_changes_nothing(saved, bounds, tmp_path):
    source, target = (
        keras.Sequential([keras.Input((3,)), layer])
        for layer in (saved(), FTADense(2, tiles=5, **bounds))
    )
    for model, data in (source, 3 * X), (target, X):
        if model.layers[0].tiling is None:
            adapt(model, data)
    weights, config, want = target.get_weights(), target.get_config(), to_numpy(target(X))
    with pytest.raises(ValueError, match="could not be loaded"):
        weights_file(source, target, tmp_path)
    with pytest.warns(UserWarning, match="could not be loaded"):
        target.load_weights(tmp_path / "model.weights.h5", skip_mismatch=True)
    np.testing.assert_equal(target.get_weights(), weights)
    assert target.get_config() == config and np.array_equal(to_numpy(target(X)), want)


@pytest.mark.skipif(BACKEND == "torch", reason="it has no tracer of this kind")
def test_a_traced_stateless_call_uses_the_edges_that_it_is_given():
    import jax

    source, blank = network(X), network()
    call = (jax.jit if BACKEND == "jax" else tf.function)(lambda *a: blank.stateless_call(*a)[0])

    def values(model):
        kinds = model.trainable_variables, model.non_trainable_variables
        return [[keras.ops.convert_to_tensor(to_numpy(v)) for v in kind] for kind in kinds]

    assert_allclose(call(*values(source), X), source(X), atol=1e-6)
    with pytest.raises(Exception, match="no bounds yet"):
        np.asarray(call(*values(blank), X))


@pytest.mark.skipif(BACKEND == "torch", reason="a SavedModel needs torch-xla")
def test_export_after_set_weights(tmp_path):
    set_weights(source := network(X), model := network(), tmp_path)
    model.export(str(tmp_path), verbose=False, input_signature=[tf.TensorSpec((None, 3))])
    served = tf.saved_model.load(str(tmp_path))
    assert_allclose(served.serve(X), source(X), atol=1e-6)


def test_an_activation_with_weights_of_its_own(tmp_path):
    def build():
        activation = layers.BatchNormalization()
        activation.build((None, 2))
        return keras.Sequential([keras.Input((3,)), FTADense(2, activation=activation)])

    adapt(source := build(), X)
    weights_file(source, target := build(), tmp_path)
    assert_array_equal(to_numpy(target(X)), to_numpy(source(X)))


def test_fusing_keeps_the_edges_and_the_gaps():
    holed = np.where(np.arange(60)[:, None] == [0, -1, -1], np.nan, X)
    (fused := FTADense(2, tiles=5, eta=2)).adapt(holed)
    tiled, dense = fused.to_layers()
    for got in dense(tiled(holed)), FTADense.from_layers(tiled, dense)(holed):
        assert_allclose(to_numpy(got), to_numpy(fused(holed)), atol=1e-6, equal_nan=False)


def test_given_bounds_travel_in_weights_files_until_the_layer_is_traced(tmp_path):
    def given(high, features=3, tiles=20):
        return keras.Sequential([keras.Input((features,)), FTADense(3, 0, high, tiles)])

    weights_file(source := given(2), target := given(9), tmp_path)
    assert_allclose(target.predict(X, verbose=0), to_numpy(source(X)), atol=1e-6)
    weights_file(source, target, tmp_path)  # the same bounds are always welcome
    if BACKEND != "torch":
        with pytest.raises(ValueError, match=r"high=2.*cannot take.*high=5.*compiled"):
            weights_file(given(5), target, tmp_path)
    with pytest.raises(ValueError, match=r"tiles=10.*tiles=20"):
        weights_file(source, given(2, 6, 10), tmp_path)


def test_a_layer_with_given_bounds_takes_saved_edges(tmp_path):
    source, target = (
        keras.Sequential([keras.Input((3,)), layer])
        for layer in (FTADense(2, tiles=5, eta=2), FTADense(2, 0, 1, 5))
    )
    adapt(source, X)
    weights_file(source, target, tmp_path)
    target.save(tmp_path / "model.keras")
    for model in target, keras.saving.load_model(tmp_path / "model.keras"):
        assert_array_equal(to_numpy(model(X)), to_numpy(source(X)))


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
    assert_array_equal(to_numpy(loaded.layers[0].edges), 2 * fit_edges(X, 5))


def test_bounds_that_were_assigned_travel_in_the_config_and_fix_no_more_than_a_build_does():
    layer = FTALayer(tiles=5, eta=2)
    layer.tiling = Tiling(0, 1, 7)
    clone = FTALayer.from_config(layer.get_config())
    assert clone.tiling == Tiling(0, 1, 7)
    clone.adapt(X)
    assert (clone.get_config()["eta"], tuple(clone.edges.shape)) == (2, (3, 6))
    layer.build((None, 3))
    with pytest.raises(ValueError, match=r"FTALayer has .* numbers of tiles differ"):
        layer.tiling = Tiling(0, 1, 5)


def test_what_set_weights_brought_is_what_is_diagnosed_and_unfused():
    holed = np.where(np.arange(60)[:, None] == [0, -1, -1], np.nan, X)
    source, target = FTADense(2), FTADense(2)
    source.adapt(holed)
    target.build((None, 3))
    assert not to_numpy(target.gaps).any()
    target.adapt(3 * X)
    target.set_weights(source.get_weights())
    np.testing.assert_equal(target.to_layers()[0].get_weights(), source.get_weights()[2:])


def test_a_layer_with_many_weights_loads_them_in_order(tmp_path):
    class Many(FTALayer):
        def build(self, shape):
            super().build(shape)
            for _ in range(11):
                self.add_weight((2,), "random_normal", trainable=False)

    source, target = (keras.Sequential([keras.Input((3,)), Many()]) for _ in range(2))
    adapt(source, X)
    weights_file(source, target, tmp_path)
    np.testing.assert_equal(target.get_weights(), source.get_weights())
