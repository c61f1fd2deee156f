"""A change to a module is checked whole, and then written in place."""

import copy

import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torch.testing import assert_close
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss

from fta_adapters.torch import FTA, TA, FTALinear, adapt
from fta_core import Tiling, fit_edges

X = torch.randn(64, 3, generator=torch.manual_seed(0)).exp()
HOLED = X.where(torch.arange(64)[:, None] != torch.tensor([0, -1, -1]), torch.nan)


def adapted(layer, data=HOLED):
    layer.adapt(data)
    return layer


def altered(**entries):
    """A checkpoint that would load, but for these entries. None takes one out."""
    state = adapted(FTALinear(3, 4, eta=2), 5 * X).state_dict() | entries
    return {name: x for name, x in state.items() if x is not None}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (FTALinear(3, 7, -3, 3).state_dict(), r"size mismatch for weight.*\(60, 7\).*\(60, 4\)"),
        (altered(bias=torch.zeros(5)), "size mismatch for bias"),
        (altered(gaps=torch.zeros(4)), r"shape \(3, 21\), and its gaps \(4,\)"),
        (altered(edges=torch.zeros(3, 7)), r"edges have shape \(3, 7\)"),
        (altered(edges=torch.zeros(())), r"edges have shape \(\)"),
        (altered(edges=-fit_edges(X)), "must not fall"),
        (altered(edges=(1000 + fit_edges(X)).half()), "too coarse"),
        (altered(tiling_record=torch.zeros(50)), "damaged"),
        (altered(edges=fit_edges(X).numpy()), "edges is a ndarray, and no tensor"),
        (altered(bias=[0, 0, 0, 0]), "bias is a list, and no tensor"),
        (adapted(FTALinear(2, 4), X[:, :2]).state_dict(), "2 features"),
    ],
)
@pytest.mark.parametrize("assign", [False, True])
def test_a_refused_load_changes_nothing(saved, cause, assign):
    for layer in adapted(FTALinear(3, 4)), FTALinear(3, 4, -1, 9):
        before, want = copy.deepcopy(layer.state_dict()), layer(X)
        with pytest.raises(RuntimeError, match=cause):
            layer.load_state_dict(saved, assign=assign)
        assert_close(layer.state_dict(), before, rtol=0, atol=0)
        assert torch.equal(layer(X), want)


def test_given_bounds_do_not_give_way_to_edges_that_are_missing():
    layer = FTALinear(3, 4, -1, 9)
    with pytest.raises(RuntimeError, match="lacks its edges"):
        layer.load_state_dict(altered(edges=None, gaps=None), strict=False)
    assert layer.tiling == Tiling(-1, 9)


@pytest.mark.parametrize("left_out", ["edges", "gaps", "tiling_record"])
def test_a_layer_keeps_its_own_of_what_a_checkpoint_leaves_out(left_out):
    layer, saved = adapted(FTALinear(3, 4)), altered(**{left_out: None})
    want = copy.deepcopy(layer.state_dict()) | saved
    missing = layer.load_state_dict(saved, strict=False).missing_keys
    assert_close(layer.state_dict(), want, rtol=0, atol=0)
    assert missing == [left_out] * (left_out != "tiling_record")


def test_a_checkpoint_that_awaited_its_width_leaves_a_layer_unfitted():
    (layer := adapted(FTA())).load_state_dict(FTA().state_dict())
    assert layer.edges.shape == (3, 21) and layer.edges.isnan().all() and not layer.gaps.any()
    with pytest.raises(RuntimeError, match="no bounds yet"):
        layer(X)


def test_a_torchrl_loss_trains_on_the_bounds_that_the_policy_acts_on():
    layer = FTALinear(3, 2, 0, 1)
    actor = QValueActor(layer, in_keys=["observation"], action_space="one-hot")
    loss = DQNLoss(actor, action_space="one-hot", delay_value=False)

    def values_in_the_loss():
        with loss.value_network_params.to_module(loss.value_network):
            return loss.value_network(TensorDict(observation=X))["action_value"]

    layer.tiling = Tiling(-1, 9)
    assert torch.equal(values_in_the_loss(), layer(X)) and layer.tiling == Tiling(-1, 9)
    layer.tiling = Tiling([-1, 0, 1], 9)  # a longer record cannot reach the loss
    with pytest.raises(ValueError, match="has since taken"):
        values_in_the_loss()


def test_assigning_one_checkpoint_leaves_the_last_as_it_was():
    layer, first = FTA(), adapted(FTA()).state_dict()
    before = copy.deepcopy(first)
    layer.load_state_dict(first, assign=True)
    assert layer.edges.data_ptr() == first["edges"].data_ptr()
    for other in adapted(FTA(eta=2), 2 * X), FTA(0, 1):
        layer.load_state_dict(other.state_dict(), assign=True)
    assert_close(first, before, rtol=0, atol=0)


def test_every_change_keeps_the_tensors_and_the_memory_that_it_can():
    given, fitted = FTA(0, 1), FTA()
    held = [*given.buffers(), *fitted.buffers()]
    fitted.adapt(X)
    addresses = [x.data_ptr() for x in held]
    given.tiling = Tiling(2, 3)
    given.load_state_dict(FTA(4, 5).state_dict())
    fitted.adapt(2 * X)
    fitted.load_state_dict(adapted(FTA(eta=2)).state_dict())
    assert all(
        new is old for new, old in zip([*given.buffers(), *fitted.buffers()], held, strict=True)
    )
    assert [x.data_ptr() for x in held] == addresses


@pytest.mark.parametrize("make", [FTA, lambda: FTALinear(3, 2)])
def test_a_layer_adapts_after_inference_mode(make):
    first = make()
    with torch.inference_mode():
        layers = [first, make(), copy.deepcopy(adapted(make()))]
        for layer in layers:
            adapt(layer, X)
    for layer in layers:
        adapt(layer, 2 * X)
        assert torch.equal(layer.edges, fit_edges(2 * X))
    first(X.clone().requires_grad_()).sum().backward()
    assert not any(x.is_inference() for layer in layers[:2] for x in layer.buffers())


def test_a_failed_adapt_leaves_the_type_alone():
    model = nn.Sequential(FTA(), nn.Linear(60, 1, dtype=torch.float64))
    with pytest.raises(ValueError, match="no finite value"):
        adapt(model, X.double() * torch.nan)
    assert {x.dtype for x in model[0].buffers()} == {torch.float32}


def test_only_a_layer_that_has_no_type_of_its_own_widens():
    saved = adapted(FTA(), X.double()).state_dict()
    (waiting := FTA()).load_state_dict(saved)
    (sized := FTA(in_features=3)).load_state_dict(saved)
    assert waiting.edges.dtype == torch.float64 and sized.edges.dtype == torch.float32
    assert adapted(FTALinear(3, 2), X.double()).edges.dtype == torch.float32


def test_only_an_activation_may_be_assigned_another_number_of_tiles():
    activation, fused = FTA(0, 1), FTALinear(3, 2, 0, 1)
    activation.tiling = Tiling(0, 1, 7)
    with pytest.raises(ValueError, match="numbers of tiles differ"):
        fused.tiling = Tiling(0, 1, 7)
    assert (activation.tiling.tiles, fused.tiling.tiles) == (7, 20)


def test_fusing_and_unfusing_keep_the_gaps():
    layer = adapted(FTALinear(3, 2))
    pair = layer.to_modules()
    for other in nn.Sequential(*pair), FTALinear.from_modules(*pair):
        assert_close(other(HOLED), layer(HOLED))


@pytest.mark.parametrize(("width", "loads"), [(0.021, True), (0.017, False)])
def test_a_half_type_may_move_an_edge_by_a_tenth_of_a_tile(width, loads):
    """At 4, float16 rounds by up to 0.00195."""
    state = FTA(tiles=1, in_features=1).state_dict()
    state["edges"] = torch.tensor([[4 - width, 4]]).half()
    if loads:
        (layer := FTA(tiles=1)).load_state_dict(state, assign=True)
        assert layer.edges.dtype == torch.float32
    else:
        with pytest.raises(RuntimeError, match="too coarse"):
            FTA(tiles=1).load_state_dict(state)
        with pytest.raises(ValueError, match="too coarse"):
            torch.func.functional_call(FTA(tiles=1), state, X[:, :1])


def test_a_layer_returns_to_its_own_ramp_after_given_bounds():
    layer = adapted(FTA(eta=2, ramp="paper"))
    want, described = layer(X), repr(layer)
    for _ in range(2):
        layer.tiling = Tiling(0, 1)
        assert "edges" not in repr(layer) and layer.edges is layer.gaps is None
        assert torch.equal(adapted(layer)(X), want) and repr(layer) == described
    assert "edges from data" in described and "eta=2.0" in described


def test_a_refusal_names_the_layer_and_both_states():
    cause = r"FTA has edges from data \(tiles=20, eta=1.0, ramp='continuous'\), and cannot take "
    with pytest.raises(RuntimeError, match=cause + r"edges from data \(tiles=20, closed='left'\)"):
        FTA().load_state_dict(TA(closed="left").state_dict())


def test_edges_load_without_gaps_into_a_layer_that_has_none_yet():
    (layer := FTA()).load_state_dict({"edges": fit_edges(X)}, strict=False)
    assert layer.gaps.tolist() == [0, 0, 0]


def test_a_load_without_a_record_keeps_one_that_was_written_in_place():
    layer = FTA(0, 1)
    layer.tiling_record.copy_(FTA(2, 3).tiling_record)
    assert layer.load_state_dict({"other": X}, strict=False).unexpected_keys == ["other"]
    assert layer.tiling == Tiling(2, 3)


def test_a_record_that_asks_for_edges_finds_none_in_a_layer_that_was_given_bounds():
    with pytest.raises(RuntimeError, match="FTA has no bounds yet"):
        torch.func.functional_call(FTA(0, 1), {"tiling_record": FTA().tiling_record}, X)


@pytest.mark.parametrize("in_features", [None, 3])
def test_the_buffers_have_their_shapes_and_their_device_from_the_start(in_features):
    layer, rows = FTA(in_features=in_features, device="meta", dtype=torch.half), in_features or 0
    assert {(x.device.type, x.dtype) for x in layer.buffers()} == {("meta", torch.float32)}
    layer.to_empty(device="cpu")
    assert (layer.edges.shape, layer.gaps.shape) == ((rows, 21), (rows,))
    assert {x.device.type for x in adapted(layer).double().to("meta").buffers()} == {"meta"}
    assert layer.to_empty(device="cpu").edges.shape == (3, 21) and layer.edges.isnan().all()


def test_a_stack_of_records_that_has_not_changed_is_not_decoded(monkeypatch):
    layer = FTA(0, 1)
    stack = {"tiling_record": torch.stack([layer.tiling_record] * 2)}
    monkeypatch.setattr("fta_adapters.torch._record.decode", None)
    outs = torch.vmap(lambda state: torch.func.functional_call(layer, state, X))(stack)
    assert torch.equal(outs[1], layer(X))
