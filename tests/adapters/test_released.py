"""Files that earlier releases saved give the outputs that they gave."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from helpers import FIXTURES
from numpy.testing import assert_array_equal
from stable_baselines3 import DQN, SAC, TD3
from torch import nn
from torch.testing import assert_close

from fta_adapters.sb3 import FTASACPolicy
from fta_adapters.torch import FTA, TA, FTALinear, adapt
from fta_core import Spec, Tiling, fit_edges

OWN = Tiling([-1, 0, -2], [1, 2, 2], 5, eta=[0.1, 0.5, 0])
SEVERAL = [OWN, Tiling(-2, 2, 5)]


@pytest.fixture
def stored():
    """Of 0.2. Its inputs lie both inside and outside the range that was adapted."""
    return torch.load(FIXTURES / "modules-0.2.pt", weights_only=False)


def modules():
    """As the program that saved them built them."""
    fused = FTALinear(3, 2, tiles=6, eta=0.3, ramp="paper"), FTALinear(3, 2, tiles=5)
    given = FTA(-1, 2, 4, 0.3), FTALinear(3, 2, tiling=SEVERAL)
    return nn.ModuleList([FTA(tiles=5), TA(tiles=4, closed="left"), *fused, *given])


def assert_same_outputs(model, stored):
    assert_close([module(stored["x"]) for module in model], stored["y"], rtol=1e-6, atol=1e-6)


def test_pickled_modules_of_0_2(stored):
    model = stored["modules"]
    assert_same_outputs(model, stored)
    assert_close(model.state_dict(), stored["state"], rtol=0, atol=0)
    model[0].adapt(stored["x"])
    assert torch.equal(model[0].edges, fit_edges(stored["x"], 5))


@pytest.mark.parametrize("adapted_first", [False, True])
def test_state_dicts_of_0_2(stored, adapted_first):
    for state in stored["state"], safetensors.torch.load_file(FIXTURES / "modules-0.2.safetensors"):
        model, again = modules(), modules()
        for layer in model[:4] if adapted_first else ():
            layer.adapt(stored["x"])
        model.load_state_dict(state)
        again.load_state_dict(model.state_dict())
        assert_same_outputs(again, stored)
        assert model[0].edges is None and model[0].tiling.features == 3


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_0_2(stored):
    import torch.distributed.checkpoint as dcp

    model = modules()
    for layer, tiles in zip(model, (5, 4, 6, 5), strict=False):  # the changelog's step
        layer.tiling = Tiling([0] * 3, 1, tiles)
    dcp.load(model.state_dict(), checkpoint_id=FIXTURES / "modules-0.2.dcp")
    assert_same_outputs(model, stored)


def test_modules_of_0_2_that_were_never_adapted(stored):
    (loaded := modules()).load_state_dict(stored["state"])
    loaded.load_state_dict(stored["unadapted_state"])
    for layer in *stored["unadapted"][:4], *loaded[:4]:
        with pytest.raises(RuntimeError, match="no bounds yet"):
            layer(stored["x"])
        layer.adapt(stored["x"])
        assert layer(stored["x"]).isfinite().all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_pickled_specs_and_transformers(release):
    stored = pickle.loads((FIXTURES / f"values-{release}.pickle").read_bytes())
    assert stored["specs"] == [Spec(OWN), Spec(SEVERAL, "left")] and stored["tilings"] == SEVERAL
    dense, sparse = pickle.loads(pickle.dumps(stored["transformers"]))
    array, table = stored["x"] if release == "0.2" else (stored["x"], stored["x"].astype(float))
    assert_array_equal(dense.transform(array), stored["y"][0], strict=True)
    table = pd.DataFrame(table, columns=list("abc"))
    assert_array_equal(sparse.transform(table).toarray(), stored["y"][1], strict=True)
    assert sparse.get_feature_names_out()[4] == "b_tile_0"
    assert_array_equal(dense.fit(array).edges_, fit_edges(array, 5))


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("sac-0.3", lambda: SAC.load(FIXTURES / "sac-0.3.zip").policy),
        ("sac-0.3", lambda: FTASACPolicy.load(FIXTURES / "sac-policy-0.3.pt")),
        ("sac-0.2", lambda: SAC.load(FIXTURES / "sac-0.2.zip").policy),
        ("sac-0.2", lambda: FTASACPolicy.load(FIXTURES / "sac-policy-0.2.pt")),
        ("td3-0.2", lambda: TD3.load(FIXTURES / "td3-0.2.zip").policy),
    ],
)
def test_agents(name, load):
    stored, policy = np.load(FIXTURES / f"{name}.npz"), load()
    values = policy.critic(torch.tensor(stored["x"]), torch.tensor(stored["action"]))
    assert_close(torch.cat(values, 1), torch.tensor(stored["q"]))
    assert_close(policy.predict(stored["x"], deterministic=True)[0], stored["chosen"])


def modules_of_0_3():
    (model := modules()).append(FTA(tiles=5))
    model[6].tiling = OWN
    return model


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("kind", ["pickle", "state dict", "safetensors", "distributed"])
def test_modules_of_0_3(kind):
    import torch.distributed.checkpoint as dcp

    stored = torch.load(FIXTURES / "modules-0.3.pt", weights_only=False)
    model = stored["modules"] if kind == "pickle" else modules_of_0_3()
    state = copy.deepcopy(stored["state"])
    if kind == "state dict":
        model.load_state_dict(stored["state"])
    elif kind == "safetensors":
        safetensors.torch.load_model(model, FIXTURES / "modules-0.3.safetensors")
    elif kind == "distributed":
        adapt(model[0], stored["x"])  # which gives the buffers their width
        adapt(model[1], stored["x"])
        dcp.load(model.state_dict(), checkpoint_id=FIXTURES / "modules-0.3.dcp")
    for each in model, pickle.loads(pickle.dumps(model)):
        outs = [layer(stored["holed" if n < 4 else "x"]) for n, layer in enumerate(each)]
        assert_close(outs, stored["y"], rtol=1e-6, atol=1e-6)
        assert_close(each.state_dict(), state, rtol=0, atol=0)
        each[6].adapt(stored["data"])  # it was built without bounds
        assert torch.equal(each[6].edges, each[0].edges)
        each[6].tiling = OWN
    assert vars(model[0]).keys() == vars(FTA()).keys()


def test_modules_of_0_3_in_float64_and_never_adapted():
    stored = torch.load(FIXTURES / "modules-0.3.pt", weights_only=False)
    pickled, state, x, y = stored["float64"]
    (loaded := FTA(tiles=5)).load_state_dict(state)
    assert torch.equal(pickled(x), y) and torch.equal(loaded(x), y)
    (model := modules_of_0_3()).load_state_dict(stored["state"])
    model.load_state_dict(stored["unadapted_state"])
    for layer in *stored["unadapted"][:4], *model[:4], model[6]:
        with pytest.raises(RuntimeError, match="no bounds yet"):
            layer(stored["x"])
        layer.adapt(stored["data"])
        assert layer(stored["holed"]).isfinite().all()


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_a_pickled_module_remembers_how_it_was_built(release):
    stored = torch.load(FIXTURES / f"modules-{release}.pt", weights_only=False)
    for group in "modules", "unadapted":
        for old, new in zip(stored[group][:4], modules(), strict=False):
            old.tiling = Tiling(0, 1, new.edges.shape[1] - 1)
            for layer in old, new:
                layer.adapt(stored["x"])
            assert torch.equal(old.tiling_record, new.tiling_record)


def test_given_bounds_outlast_a_record_of_0_2_that_holds_none(stored):
    layer = FTA(0, 1)
    layer.load_state_dict({"tiling_record": stored["unadapted_state"]["0.tiling_record"]})
    assert layer.tiling == Tiling(0, 1)


def test_a_weight_of_one_number_is_not_ambiguous():
    FTALinear(1, 1, 0, 1, tiles=1).load_state_dict(nn.Linear(1, 1).state_dict())
    with pytest.raises(RuntimeError, match="2×2 weight is ambiguous"):
        FTALinear(1, 2, 0, 1, tiles=2).load_state_dict(nn.Linear(2, 2).state_dict())


def test_pickles_of_0_1():
    tilings = pickle.loads((FIXTURES / "tilings-0.1.pickle").read_bytes())
    assert tilings == [OWN, Tiling(-3, 3, 7, 0.5, "continuous")]
    stored = torch.load(FIXTURES / "modules-0.1.pt", weights_only=False)
    modules = stored["modules"]
    assert_close([module(stored["x"]) for module in modules], stored["y"])
    assert modules[2].closed == "left" and "tiling_record" in modules[0].state_dict()


def test_state_dicts_of_0_1():
    stored = torch.load(FIXTURES / "modules-0.1.pt", weights_only=False)
    several = [OWN, Tiling(-2, 2, 5)]
    activations = FTA(-1, 2, 4, 0.3, "continuous"), FTA(tiling=several), TA(-1, 1, 4, "left")
    model = nn.ModuleList(
        [*activations, FTALinear(3, 2, tiling=several), FTALinear(3, 6, -1, 1, 2)]
    )
    with pytest.raises(RuntimeError, match="6×6 weight is ambiguous"):
        model.load_state_dict(stored["state"])
    model.load_state_dict(model.state_dict() | stored["state"])
    assert_close([module(stored["x"]) for module in model], stored["y"])

    stored = safetensors.torch.load_file(FIXTURES / "linear-0.1.safetensors")
    x, y, layer = stored.pop("x"), stored.pop("y"), FTALinear(3, 2, -1, 1, tiles=5)
    layer.load_state_dict(stored)
    assert_close(layer(x), y)


def test_an_agent_of_0_1():
    stored, model = np.load(FIXTURES / "dqn-0.1.npz"), DQN.load(FIXTURES / "dqn-0.1.zip")
    assert_close(model.q_net(torch.tensor(stored["x"])), torch.tensor(stored["y"]))
