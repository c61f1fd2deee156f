"""The native operation: shapes that come at run time, threads, errors and exit."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from fta_core import Tiling, fta, fta_matmul, fta_matmul_vjp, fta_vjp, tile_position
from fta_core._backends.tensorflow import twins
from fta_core._kernels import probe
from fta_core._kernels.cpu.runtime import tensorflow as operation
from fta_core._kernels.cpu.runtime.launch import NUMPY_HOST

T, RNG = Tiling(-1, 1, 5), np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def graph(function, *ranks):
    signature = [tf.TensorSpec([None] * rank) for rank in ranks]
    return tf.function(function, input_signature=signature, autograph=False)


@pytest.mark.parametrize("threads", [1, 2])
def test_many_threads_call_one_node_with_more_shapes_than_it_remembers(threads, monkeypatch):
    monkeypatch.setattr(NUMPY_HOST, "threads", lambda: threads)
    weight = normal(64 * 5, 40)
    call = graph(lambda z: fta_matmul(z, tf.constant(weight), T, "kernel"), 2)
    inputs = [normal(7 * n, 64) for n in range(80)]  # the larger ones are worth sharing
    wanted = [fta_matmul(z, weight, T) for z in inputs]

    def check(seed):
        for n in np.random.default_rng(seed).integers(80, size=200):
            assert_allclose(call(inputs[n]), wanted[n], atol=1e-5)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(6)))


@pytest.mark.parametrize("rewrites", [False, True])
def test_the_threads_of_tf_data(rewrites, monkeypatch):
    """With its own rewrites, it keeps the plain operations."""
    options, batches = tf.data.Options(), [normal(n, 3) for n in RNG.integers(50, size=100)]
    options.experimental_optimization.apply_default_optimizations = rewrites
    options.autotune.enabled = rewrites
    source = tf.data.Dataset.from_generator(
        lambda: batches, output_signature=tf.TensorSpec((None, 3))
    )
    tiled = source.map(lambda z: fta(z, T), num_parallel_calls=4).with_options(options)
    monkeypatch.setattr(operation, "describe", planned := Mock(wraps=operation.describe))
    for got, z in zip(tiled, batches, strict=True):
        assert_array_equal(got, fta(z, T))
    assert rewrites or planned.call_count > 20


def test_a_long_batch_gets_room_for_its_partial_sums():
    z, weight, grad = normal(9000, 2), normal(10, 6), normal(9000, 6)
    call = graph(lambda z, grad: fta_matmul_vjp(z, tf.constant(weight), grad, T, "kernel"), 2, 2)
    for got, want in zip(call(z, grad), fta_matmul_vjp(z, weight, grad, T), strict=True):
        assert_array_equal(got, want)


WEIGHT = tf.ones((10, 2))
MISFITS = {
    "grad must have shape": (lambda z, x: fta_vjp(z, x, T, impl="kernel"), (3, 2), (3, 9)),
    "weight must have shape": (lambda z, x: fta_matmul(z, WEIGHT, T, "kernel"), (3, 4), (1, 1)),
    "edges must have shape": (
        lambda z, x: tile_position(z, tf.ensure_shape(x, (None, 6)), impl="kernel"),
        (3, 2),
        (1, 6),
    ),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_shape_that_does_not_fit_is_tensorflows_own_error_every_time(cause):
    function, *shapes = MISFITS[cause]
    call = graph(function, 2, 2)
    for _ in range(2):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"FTA: .*{cause}"):
            call(*map(tf.zeros, shapes))
    good = tf.zeros((3, 2)), tf.zeros((3, 10) if "grad" in cause else (2, 6))
    assert_array_equal(call(*good), function(*good))


def test_too_many_axes_take_plain_operations():
    z = normal(*[1] * 7, 3)
    assert_array_equal(graph(lambda z: fta(z, T), 8)(z), fta(z, T))
    with pytest.raises(RuntimeError, match="over 7 axes"):
        graph(lambda z: fta(z, T, impl="kernel"), 8)(z)


def test_an_operation_that_fails_its_first_check_gives_way_to_the_reference(monkeypatch):
    right, z = twins.with_kernel, normal(4, 3)
    monkeypatch.setattr(probe, "_verdicts", {})
    monkeypatch.setattr(probe, "_warned", set())
    monkeypatch.setattr(twins, "with_kernel", lambda *x: lambda *y: [-right(*x)(*y)[0]])
    with pytest.warns(RuntimeWarning, match="outputs differ"):
        assert_array_equal(graph(lambda z: fta(z, T), 2)(z), fta(z, T))


@pytest.mark.slow
def test_without_a_symbol_the_reference_runs(script):
    code = """
        import ctypes, pytest, tensorflow as tf
        from fta_core import Tiling, fta

        find = ctypes.CDLL.__getitem__
        ctypes.CDLL.__getitem__ = lambda self, name: find(self, name.replace("TF_Dim", "TF_Gone"))
        with pytest.warns(RuntimeWarning, match="TF_Gone"):
            out = tf.function(lambda z: fta(z, Tiling(0, 1, 2)))(tf.zeros(1))
        assert out.numpy().tolist() == [1, 0.5]
    """
    script(code)


@pytest.mark.slow
def test_exit_while_a_pipeline_asks_for_plans_and_after_an_exit_function_has(python):
    code = """
        import atexit
        atexit.register(lambda: print(call(tf.zeros((5000, 64))).shape))  # it runs last
        import tensorflow as tf
        from fta_core import Tiling, fta

        call = tf.function(lambda z: fta(z, Tiling(0, 1)), [tf.TensorSpec((None, 64))])
        options = tf.data.Options()  # with its own rewrites, tf.data keeps the plain operations
        options.experimental_optimization.apply_default_optimizations = False
        options.autotune.enabled = False
        batches = tf.data.Dataset.range(10**9).map(lambda n: tf.zeros((n % 97, 64)))
        tiled = batches.map(lambda z: tf.reduce_sum(fta(z, Tiling(0, 1))), 4)
        next(running := iter(tiled.prefetch(10**8).with_options(options)))
    """
    assert python(code) == "(5000, 1280)\n"
