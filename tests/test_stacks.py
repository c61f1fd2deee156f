"""Other people's tools, each with its real client."""

import sys

import dask
import dask.array as da
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import DQN
from torch import nn

from fta_adapters.sb3 import FTAExtractor
from fta_adapters.torch import FTA, TA, FTALinear
from fta_conformance import Settings, cases
from fta_core import Tiling, fta, fta_matmul, fta_vjp

SEVERAL = [Tiling([-1, 0], [1, 3], 5), Tiling(-2, 2, 5)]


def test_sb3_dqn_trains_saves_and_loads(tmp_path):
    extractor = {"low": -3, "high": 3, "tiles": 8, "hidden": (16, 4), "layer_norm": True}
    policy = {"features_extractor_class": FTAExtractor, "features_extractor_kwargs": extractor}
    model = DQN("MlpPolicy", "CartPole-v1", policy_kwargs=policy | {"net_arch": []}, seed=0)
    first = model.q_net.features_extractor.layers[1].weight
    before, x = first.clone(), torch.randn(5, 4)
    model.learn(300).save(tmp_path / "dqn.zip")
    assert not torch.equal(first, before)
    assert model.q_net.features_extractor(x).shape == (5, 32)
    assert torch.equal(DQN.load(tmp_path / "dqn.zip").q_net(x), model.q_net(x))


def test_sb3_refuses_dict_observations():
    with pytest.raises(TypeError, match="FlattenObservation"):
        FTAExtractor(gym.spaces.Dict(a=gym.spaces.Discrete(2)), -1, 1)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")  # the exporter's
@pytest.mark.parametrize(
    "layer",
    [
        FTA(-1, 1),
        FTA(-1, 1, ramp="continuous"),
        TA(-1, 1, closed="left"),
        FTA.from_tiling(SEVERAL),
        FTALinear(2, 3, -1, 1),
    ],
    ids=["paper", "continuous", "one-hot", "several", "fused"],
)
def test_onnx(layer, tmp_path):
    path, shapes = tmp_path / "model.onnx", ({0: torch.export.Dim("batch")},)
    torch.onnx.export(layer.eval(), (torch.randn(4, 2),), path, dynamic_shapes=shapes, dynamo=True)
    z = cases.on_edges(Settings(-1, 1, 20)).z.T.repeat(2, axis=1)
    (got,) = onnxruntime.InferenceSession(path).run(None, {"z": z})
    want = layer(torch.from_numpy(z)).detach()
    assert_allclose(got, want, rtol=0, atol=1e-6 if isinstance(layer, FTALinear) else 0)


def model_and_data():
    torch.manual_seed(0)
    layers = nn.Linear(3, 4), FTA(-1, 1, 5), nn.Linear(20, 4), FTALinear(4, 1, -1, 1)
    return nn.Sequential(*layers).double(), *torch.randn(16, 4).double().split([3, 1], dim=1)


def train(model, x, y):
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(5):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()


def ddp_worker(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model, x, y = model_and_data()
    train(nn.parallel.DistributedDataParallel(model), x[rank::2], y[rank::2])
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel_matches_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(ddp_worker, (tmp_path,), nprocs=2)
    model, x, y = model_and_data()
    train(model, x, y)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), model.state_dict())


def test_mirrored_strategy_matches_one_device(python):
    code = """
        import tensorflow as tf
        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        import keras, numpy as np
        from fta_adapters.keras import FTADense, FTALayer

        def train(strategy):
            keras.utils.set_random_seed(0)
            x = np.random.default_rng(0).normal(size=(32, 3))
            with strategy.scope():
                tiled = FTALayer(-1, 1, 5), keras.layers.Dense(4), FTADense(1, -1, 1)
                model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), *tiled])
                model.compile(keras.optimizers.SGD(0.05), "mse")
            before = model.get_weights()[0]
            model.fit(x, x[:, :1], batch_size=16, epochs=3, shuffle=False, verbose=0)
            assert abs(model.get_weights()[0] - before).max() > 1e-3
            return model.get_weights()

        mirrored = train(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
        for got, want in zip(mirrored, train(tf.distribute.get_strategy()), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)
    """
    python(code, KERAS_BACKEND="tensorflow")


def test_tflite(python):
    code = """
        import keras, numpy as np, tensorflow as tf
        from ai_edge_litert.interpreter import Interpreter
        from fta_adapters.keras import FTADense, FTALayer, TALayer
        from fta_conformance import Settings, cases
        from fta_core import Tiling

        several = FTALayer.from_tiling([Tiling([-1, 0], [1, 3], 5), Tiling(-2, 2, 5)])
        smooth, one_hot = FTALayer(-1, 1, ramp="continuous"), TALayer(-1, 1, 20, "left")
        exact = FTALayer(-1, 1), smooth, one_hot, several
        x = keras.Input((3, 2), name="x")
        outputs = {f"y{n}": f(x) for n, f in enumerate([*exact, FTADense(2, -1, 1)])}
        model = keras.Model(x, outputs)
        model.export("saved", verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model("saved")
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        run = Interpreter(model_content=converter.convert()).get_signature_runner("serving_default")

        z = cases.on_edges(Settings(-1, 1, 20)).z.ravel()
        z = z[(z == 0) | ~(abs(z) < 1e-37)].repeat(6).reshape(-1, 3, 2)  # subnormals are flushed
        for batch in z, z[:1]:
            got, want = run(x=batch), model(batch)
            for name in outputs:
                np.testing.assert_allclose(got[name], want[name], 0, 1e-6 if name == "y4" else 0)
    """
    python(code, KERAS_BACKEND="tensorflow")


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
