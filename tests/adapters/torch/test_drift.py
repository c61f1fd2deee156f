"""A fused module keeps what it has learned when its edges move."""

import copy

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.testing import assert_close
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

from benchmarks.drift_data import additive
from fta_adapters.torch import FTA, FTALinear, adapt
from fta_core import Tiling, fit_edges, plot

X = 4 * torch.rand(1000, 3, generator=torch.manual_seed(0)) - 2
Y = torch.sin(1.5 * X[:, :1]) + torch.cos(X[:, 1:2]) / 2 + X[:, 2:] / 10
HOLED = X.index_put((torch.tensor(0), torch.tensor(0)), torch.tensor(torch.nan))


def step(model, optimizer, x, y):
    optimizer.zero_grad()
    (loss := nn.functional.mse_loss(model(x), y)).backward()
    optimizer.step()
    return loss.item()


def trained(make, x=X):
    torch.manual_seed(0)
    adapt(model := make(), x)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(300):
        step(model, optimizer, x, Y)
    return model, optimizer


def change(before, after):
    return (after - before).square().mean().sqrt() / before.std()


MODELS = {
    "raw": lambda: nn.Sequential(FTALinear(3, 1)),
    "no bias": lambda: nn.Sequential(FTALinear(3, 1, bias=False)),
    "hidden": lambda: nn.Sequential(nn.Linear(3, 16), FTALinear(16, 1)),
    "two fused": lambda: nn.Sequential(FTALinear(3, 4), FTALinear(4, 1)),
}


@pytest.mark.parametrize("grow", [False, True])
@pytest.mark.parametrize("name", ["raw", "no bias", "hidden"])
def test_adapting_again_keeps_the_function(name, grow):
    model, _ = trained(MODELS[name])
    before, plain, weight = model(X), copy.deepcopy(model), model[-1].weight
    adapt(model, 1.5 * X, grow=grow)
    adapt(plain, 1.5 * X, grow=grow, refit=False)
    assert change(before, model(X)) < 0.05 < change(before, plain(X))
    assert model[-1].weight is weight and weight.grad_fn is None


def test_a_layer_after_one_that_is_refitted_gets_edges_for_what_will_reach_it():
    model, _ = trained(MODELS["two fused"])
    holed = torch.cat([1.5 * X, torch.tensor([[torch.nan, 0, 0]])])
    (before := copy.deepcopy(model[0])).gaps[0] = 1
    adapt(model, holed)
    assert_close(model[1].edges, fit_edges(before(holed)))  # as the refit keeps those outputs
    assert model[0].gaps.any() and not model[1].gaps.any()


def test_a_layer_that_was_given_bounds_later_keeps_its_function_too():
    (layer,), optimizer = trained(MODELS["raw"])
    layer.tiling = Tiling(-2, 2, ramp="continuous")
    before = layer(X)
    layer.adapt(1.5 * X, grow=True, optimizer=optimizer)
    assert change(before, layer(X)) < 0.05 and layer.tiling is None


def test_growing_changes_nothing_if_the_data_has_not_moved():
    model, optimizer = trained(MODELS["two fused"])
    adapt(model, X, grow=True)  # as training has moved the hidden inputs
    before = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
    adapt(model, X[:100], grow=True, optimizer=optimizer)
    model[0].adapt(X[:1], grow=True)
    assert_close([model.state_dict(), optimizer.state_dict()["state"]], before, rtol=0, atol=0)


def test_moments_follow_their_tiles():
    (layer,), optimizer = trained(MODELS["raw"])
    moments = optimizer.state[layer.weight]["exp_avg_sq"]
    moments.copy_(1 + torch.arange(60.0)[:, None])
    layer.adapt(
        X * torch.tensor([1, 1, 0]) + torch.tensor([0, 0, 3]), grow=True, optimizer=optimizer
    )
    moved = moments.ravel().tolist()
    assert moved[:40] == list(range(1, 41)) and moved[-3:] == [0] * 3
    assert moved[40] == 41 and moved[40:-5] == sorted(set(moved[40:-5])) and max(moved) == 60


@pytest.mark.parametrize("name", ["Rprop", "Adagrad", "Adadelta", "RMSprop", "Adamax"])
def test_other_optimizers_go_on_learning_on_new_ground(name):
    (layer := FTALinear(3, 1)).adapt(X)
    optimizer = getattr(torch.optim, name)(layer.parameters())
    step(layer, optimizer, X, Y)
    layer.adapt(X + 4, grow=True, optimizer=optimizer)
    last_tile = layer.weight[18].clone()
    step(layer, optimizer, X + 4, Y)
    assert layer.weight.isfinite().all() and layer.weight[18] != last_tile


def test_a_layer_that_gets_its_own_outputs_sees_the_real_ones():
    (layer := FTALinear(3, 3)).adapt(X + 100)
    nn.init.constant_(layer.bias, 100)
    before = copy.deepcopy(layer.state_dict())
    adapt(nn.Sequential(layer, layer), X + 100, grow=True)
    assert_close(layer.state_dict(), before, rtol=0, atol=0)
    seen = torch.cat([X + 100, layer(X + 100)])
    adapt(nn.Sequential(layer, layer), X + 100)
    assert_close(layer.edges, fit_edges(seen))


@pytest.mark.slow
@pytest.mark.parametrize(("moves_moments", "most_on_the_past"), [(False, 0.03), (True, 0.006)])
def test_a_stream_that_drifts_is_learned_and_remembered(moves_moments, most_on_the_past):
    x, y = (torch.tensor(array).unflatten(0, (-1, 8)) for array in additive(seed=0))
    torch.manual_seed(0)
    (layer := FTALinear(3, 1, tiles=40)).adapt(x[:100])
    optimizer, errors = torch.optim.Adam(layer.parameters(), 0.01), []
    for n in range(len(x)):
        if n and n % 100 == 0:
            layer.adapt(x[n - 100 : n], grow=True, optimizer=optimizer if moves_moments else None)
        errors.append(step(layer, optimizer, x[n], y[n]))
    assert np.mean(errors[100:]) < 0.006
    assert nn.functional.mse_loss(layer(x), y) < most_on_the_past


@pytest.mark.parametrize("make", [FTA, lambda: FTALinear(3, 1)])
def test_gaps_are_never_forgotten(make):
    (layer := make()).adapt(HOLED)
    layer.adapt(2 * X)
    assert layer.gaps.tolist() == [1, 0, 0] and layer(HOLED).isfinite().all()
    adapt(layer, X * torch.tensor([1, torch.nan, 1]), missing="any")
    assert layer.gaps.all() and torch.equal(layer.edges[1], fit_edges(2 * X)[1])


def test_a_refit_that_is_refused_changes_nothing():
    last = nn.utils.parametrizations.weight_norm(FTALinear(4, 1))
    adapt(model := nn.Sequential(FTALinear(3, 4), last), X)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=r"parametrized.*refit=False"):
        adapt(model, 2 * X)
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_an_activation_cannot_grow_to_another_width():
    (layer := FTA()).adapt(X)
    with pytest.raises(ValueError, match="only with the same tiles and features"):
        layer.adapt(X[:, :2], grow=True)
    layer.adapt(X[:, :2])
    assert torch.equal(layer.edges, fit_edges(X[:, :2]))


@pytest.mark.slow
def test_a_compiled_model_grows_without_compiling_again():
    torch.compiler.reset()
    model, optimizer = trained(MODELS["hidden"])
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    compiled(X)
    adapt(model, 2 * X, grow=True, optimizer=optimizer)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(X), model(X))


def test_a_torchrl_target_network_follows_the_edges_when_it_is_copied():
    """The recipe of docs/drift.md. With rewards of 1 and a discount of 1/2, every Q value is 2."""
    torch.manual_seed(0)
    (layer := FTALinear(3, 2)).adapt(X)
    actor = QValueActor(layer, in_keys=["observation"], action_space="categorical")
    loss = DQNLoss(actor, action_space="categorical", delay_value=True)
    loss.make_value_estimator(gamma=0.5)
    updater, optimizer = SoftUpdate(loss, tau=0.1), torch.optim.Adam(loss.parameters(), 0.01)

    def train(x):
        ends = {"done": torch.zeros(1000, 1, dtype=bool), "reward": torch.ones(1000, 1)}
        batch = {
            "observation": x,
            "action": torch.arange(1000) % 2,
            "next": ends | {"observation": x},
        }
        for _ in range(150):
            optimizer.zero_grad()
            loss(TensorDict(batch, batch_size=[1000]))["loss"].backward()
            optimizer.step()
            updater.step()
        return layer(x)

    train(X)
    layer.adapt(X + 3, grow=True, optimizer=optimizer)
    loss.target_value_network_params.data.update_(loss.value_network_params.data)
    with loss.target_value_network_params.to_module(loss.value_network):
        of_the_target = layer(X + 3)
    assert torch.equal(of_the_target, layer(X + 3))
    assert_close(train(X + 3), torch.full((1000, 2), 2.0), atol=0.05, rtol=0)


def test_the_curves_of_a_module_add_up_to_its_output():
    plt.switch_backend("agg")
    (fitted := FTALinear(3, 1, eta=2)).adapt(HOLED)
    for layer in fitted, FTALinear(3, 1, tiling=[Tiling([0, 1, 2], 3), Tiling(-1, 1)]):
        panels = plot.curves(layer).axes
        z, values = np.transpose([axes.lines[0].get_xydata()[37] for axes in panels])
        assert_close(layer(torch.tensor(z).float()), layer.bias + values.sum(), atol=1e-5, rtol=0)
    assert [len(axes.lines) for axes in plot.curves(fitted).axes] == [3, 2, 2]
    with pytest.raises(TypeError, match="only a built FTADense or FTALinear"):
        plot.curves(FTA(0, 1))
    with pytest.raises(ValueError, match="until it is adapted"):
        plot.curves(FTALinear(3, 1))
    plt.close("all")
