"""Other people's tools, each with its real client."""

import re

import dask
import dask.array as da
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import torch
from flax import nnx
from helpers import ROOT
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from benchmarks import peers
from fta_adapters.torch import FTA, FTALinear
from fta_conformance import Settings, cases
from fta_core import Tiling, fta, fta_matmul, fta_vjp

SEVERAL = [Tiling([-1, 0], [1, 3], 5), Tiling(-2, 2, 5)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")  # the exporter's
@pytest.mark.parametrize("layer", [FTA.from_tiling(SEVERAL), FTALinear(2, 3, -1, 1)])
def test_onnx(layer, tmp_path):
    path, shapes = tmp_path / "model.onnx", ({0: torch.export.Dim("batch")},)
    torch.onnx.export(layer.eval(), (torch.randn(4, 2),), path, dynamic_shapes=shapes, dynamo=True)
    z = cases.on_edges(Settings(-1, 1, 20)).z.T.repeat(2, axis=1)
    (got,) = onnxruntime.InferenceSession(path).run(None, {"z": z})
    want = layer(torch.from_numpy(z)).detach()
    assert_allclose(got, want, rtol=0, atol=1e-6 if isinstance(layer, FTALinear) else 0)


def test_flax_variables():
    z, weight = np.float32([[0.3, -0.7]]), np.ones((40, 3), "float32")
    product = nnx.jit(lambda z, weight: fta_matmul(z, weight, Tiling(-1, 1)))
    got = product(*(nnx.Param(jnp.asarray(x)) for x in (z, weight)))
    assert_allclose(got, fta_matmul(z, weight, Tiling(-1, 1)))


@pytest.mark.parametrize(
    ("low", "high", "delta", "eta"),
    [(-1, 1, 0.3, 0.1), (-10, 10, 2, 0.5), (-1, 1, 2 / 49, 0.05), (0, 1, 0.7, 0.2), (0, 1, 0.1, 0)],
)
def test_the_rule_for_labml_in_the_docs(low, high, delta, eta):
    theirs = peers.load("labml-nn", "labml_nn/activations/fta/__init__.py").FTA(
        low, high, delta, eta
    )
    page = (ROOT / "docs/migrating.md").read_text("utf-8")
    rule = re.findall("`(.*?)`", re.search(r"^\| labml-nn .*", page, re.MULTILINE)[0])
    names = {"lower_limit": low, "delta": delta, "eta": eta, **vars(theirs)}
    ours = FTA(*(eval(expression, names) for expression in rule))
    z = torch.empty(300, 2).uniform_(low - 1, high + 1, generator=torch.manual_seed(0))
    torch.testing.assert_close(ours(z), theirs(z))
    pair = nn.Sequential(theirs, nn.Linear(ours.out_features(2), 1))
    state = {name: x for name, x in pair.state_dict().items() if name != "0.c"}
    nn.Sequential(ours, nn.Linear(ours.out_features(2), 1)).load_state_dict(state)


@pytest.mark.slow
def test_mirrored_strategy_matches_one_device(script):
    code = """
        import tensorflow as tf
        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        import keras, numpy as np
        from fta_adapters.keras import FTADense, FTALayer, FusedAdam
        from fta_core._kernels.cpu.runtime import tensorflow as operation

        describe, plans = operation.describe, []
        operation.describe = lambda plan, arrays: plans.append(plan) or describe(plan, arrays)

        def train(strategy):
            keras.utils.set_random_seed(0)
            x = np.random.default_rng(0).normal(size=(32, 3))
            with strategy.scope():
                tiled = FTALayer(-1, 1, 5), keras.layers.Dense(4), FTADense(1, -1, 1)
                model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), *tiled])
                model.compile(FusedAdam(0.01, epsilon=0.1), "mse")
            before = model.get_weights()[0]
            model.fit(x, x[:, :1], batch_size=16, epochs=3, shuffle=False, verbose=0)
            assert abs(model.get_weights()[0] - before).max() > 1e-3
            return model.get_weights()

        mirrored = train(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
        assert sum(plan.inputs["z"] == (8, 4) for plan in plans) == 8  # four kernels on each
        for got, want in zip(mirrored, train(tf.distribute.get_strategy()), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)
    """
    script(code)


@pytest.mark.parametrize("tiling", [Tiling(-1, 1, 10), SEVERAL])
def test_dask_stays_lazy_chunk_by_chunk(tiling):
    def refuse(*_, **__):
        raise AssertionError("computed too early")

    z = np.random.default_rng(0).normal(size=(10, 2)).astype("float32")
    lazy, weight = da.from_array(z, chunks=(4, 1)), np.ones((20, 3), "float32")
    with dask.config.set(scheduler=refuse):
        out = fta(lazy, tiling)
        pulled, product = (
            fta_vjp(lazy, out, tiling),
            fta_matmul(lazy, da.from_array(weight), tiling),
        )
    assert out.chunks[0] == (4, 4, 2)
    assert_array_equal(out.compute(), want := fta(z, tiling), strict=True)
    assert_array_equal(pulled.compute(), fta_vjp(z, want, tiling))
    assert_allclose(product.compute(), want @ weight, atol=1e-5)
