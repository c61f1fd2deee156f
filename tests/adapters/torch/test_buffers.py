"""Whatever moves a torch model's buffers moves its function. BatchNorm is the control."""

import copy
import pickle

import accelerate
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import func, nn
from torch.optim import swa_utils
from torch.testing import assert_close

from fta_adapters.torch import FTA, TA, FTALinear, adapt
from fta_core import Tiling

X = torch.randn(64, 3, generator=torch.manual_seed(0)).exp()
NARROW, WIDE = Tiling(0, 2, 5), Tiling(-1 / 3, 7.1, 5, ramp="continuous")


def network(**bounds):
    first, last = FTA(in_features=3, **bounds), FTALinear(4, 2, **bounds)
    return nn.Sequential(first, nn.Linear(15, 4), last)


def adapted(data):
    adapt(model := network(tiles=5), data)
    return model


def normalising(data):
    (model := nn.Sequential(nn.BatchNorm1d(3, momentum=1), nn.Linear(3, 2)))(data)
    model[0].num_batches_tracked = None  # an integer, which no blend keeps
    return model.eval()


# Each gives a source, and a target that differs from it.
PAIRS = {
    "edges": lambda: (adapted(X), adapted(5 * X[:9])),
    "edges into a new model": lambda: (adapted(X), network(tiles=5)),
    "given bounds": lambda: (network(tiling=WIDE), network(tiling=NARROW)),
    "control": lambda: (normalising(X), normalising(5 * X[:9])),
}


@pytest.fixture(params=PAIRS)
def pair(request):
    return PAIRS[request.param]()


def copy_state_dict(source, target):
    for to, value in zip(target.state_dict().values(), source.state_dict().values(), strict=True):
        to.copy_(value)


def copy_data(source, target):
    for name, value in source.state_dict().items():
        target.state_dict(keep_vars=True)[name].data.copy_(value)


def with_accelerate(source, target):
    for name, value in source.state_dict().items():
        accelerate.utils.set_module_tensor_to_device(target, name, "cpu", value)


@pytest.mark.parametrize("move", [copy_state_dict, copy_data, with_accelerate])
def test_writing_the_buffers_moves_the_function(pair, move):
    source, target = pair
    move(source, target)
    assert torch.equal(target(X), source(X))


@pytest.mark.parametrize(
    "prepare",
    [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), nn.Module.share_memory],
    ids=["new", "copied", "pickled", "shared"],
)
def test_a_record_that_is_written_there_and_back_is_followed_each_time(prepare):
    layer = prepare(FTA(tiling=NARROW))
    for tiling in WIDE, NARROW, WIDE:
        layer.tiling_record.data.copy_(FTA(tiling=tiling).tiling_record)
        assert layer.tiling == tiling
    layer.tiling_record.data = FTA(tiling=NARROW).tiling_record
    assert layer.tiling == NARROW
    layer.tiling_record.data.copy_(FTA(tiling=WIDE).tiling_record)
    assert prepare(layer).tiling == WIDE


def test_every_entry_is_a_parameter_or_a_buffer(pair):
    source, target = pair
    real = dict(source.named_parameters()) | dict(source.named_buffers())
    assert real.keys() == source.state_dict().keys()
    assert torch.equal(func.functional_call(target, real, X, strict=True), source(X))


@pytest.mark.parametrize("use_buffers", [False, True])
def test_averaged_model(pair, use_buffers):
    source, target = pair
    average = swa_utils.AveragedModel(target, use_buffers=use_buffers)
    for _ in range(3):
        average.update_parameters(source)
    assert torch.equal(average(X), source(X))


def test_polyak_steps_bring_the_edges_and_the_gaps_along():
    holed = X.clone().index_put_((torch.tensor(0), torch.tensor(1)), torch.tensor(torch.nan))
    source, target = adapted(holed), adapted(5 * X[:9])
    for _ in range(150):
        for name, value in target.state_dict().items():
            value.copy_(0.9 * value + 0.1 * source.state_dict()[name])
    assert_close(target(holed), source(holed), atol=1e-4, rtol=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_ensemble_under_vmap(compiled):
    def run(models):
        base, state = copy.deepcopy(models[0]).to("meta"), func.stack_module_state(models)
        call = func.vmap(lambda *state: func.functional_call(base, state, X))
        return (torch.compile(call, fullgraph=True, backend="aot_eager") if compiled else call)(
            *state
        )

    torch.compiler.reset()
    for models in [adapted(X), adapted(5 * X[:9])], [network(tiling=WIDE) for _ in range(2)]:
        assert_close(run(models), torch.stack([model(X) for model in models]))
    with pytest.raises((ValueError, RuntimeError), match=r"stacked records differ|has changed"):
        run([network(tiling=WIDE), network(tiling=NARROW)])
    with pytest.raises(RuntimeError, match="no bounds yet"):
        run([network(tiles=5), adapted(X)])


@pytest.mark.slow
def test_a_compiled_functional_call_follows_edges_and_refuses_other_bounds():
    def call(source, target):
        torch.compiler.reset()
        function = torch.compile(
            lambda state: func.functional_call(target, state, X), fullgraph=True
        )
        assert_close(function(target.state_dict()), target(X))
        return function(source.state_dict())

    source, target = PAIRS["edges"]()
    assert_close(call(source, target), source(X))
    with pytest.raises(RuntimeError, match="tiling_record has changed"):
        call(*PAIRS["given bounds"]())


@pytest.mark.slow
def test_a_compiled_model_follows_adapt_without_compiling_again():
    torch.compiler.reset()
    model = network(tiles=5)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="no bounds yet"):
        compiled(X)
    for data in X, 5 * X[:9]:
        adapt(model, data)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_close(compiled(X), model(X))


def test_a_slow_moving_average_of_a_models_own_state_loads():
    layer = FTA(tiling=Tiling(np.linspace(-1, 0, 9), 1))
    state = layer.state_dict()["tiling_record"]
    average, in_place = state.clone(), state.clone()
    for _ in range(30_000):
        average = 0.9999 * average + (1 - 0.9999) * state
        in_place.mul_(0.9999).add_(state, alpha=1 - 0.9999)
    assert not torch.equal(average, state)
    for record in average, in_place:
        (loaded := FTA()).load_state_dict({"tiling_record": record})
        assert loaded.tiling == layer.tiling


def test_slow_polyak_steps_between_given_bounds_are_soon_refused():
    source, target = FTA(tiling=WIDE), FTA(tiling=NARROW)

    def step():
        blend = torch.lerp(target.tiling_record, source.tiling_record, 0.001)
        target.load_state_dict({"tiling_record": blend})

    with pytest.raises(RuntimeError, match="blend of two different tilings"):
        [step() for _ in range(5)]


def test_one_wrong_digit_fails_the_checksum():
    layer = FTA(tiling=WIDE)
    layer.tiling_record[-9 - 16 * 2] += 1  # it would be a valid tiling, with another bound
    with pytest.raises(ValueError, match="damaged"):
        layer(X)
    layer.load_state_dict(FTA(tiling=NARROW).state_dict())  # which mends it
    assert layer.tiling == NARROW


def test_a_load_of_the_same_settings_keeps_the_buffers():
    model = adapted(X)
    before = list(model.buffers())
    model.load_state_dict(adapted(5 * X).state_dict())
    assert all(new is old for new, old in zip(model.buffers(), before, strict=True))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_casts_leave_the_edges_alone(half):
    years = torch.stack([torch.linspace(1990, 2020, 64), torch.linspace(0, 3e5, 64)], 1)
    for layer in FTA(), TA(), FTALinear(2, 3):
        layer.adapt(years)
        edges, z = layer.edges.clone(), years[:9].to(half)
        want = layer(z.float())
        assert_close(layer.to(half).edges, edges, rtol=0, atol=0)
        assert_close(layer(z), want.to(half), atol=0.01, rtol=0.01)
        with pytest.raises(RuntimeError, match="too coarse"):
            layer.load_state_dict({name: x.to(half) for name, x in layer.state_dict().items()})
        assert torch.equal(layer.float().edges, edges)


def test_edges_near_zero_may_pass_through_a_half_type():
    source, target = FTA(tiles=5), FTA(tiles=5)
    source.adapt(X.log())
    target.load_state_dict({name: x.bfloat16() for name, x in source.state_dict().items()})
    assert_close(target(X.log()), source(X.log()), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(FTA(), nn.Linear(20, 1)).double(),
        lambda: nn.Sequential(FTA(), nn.Linear(20, 1, dtype=torch.float64)),
        lambda: nn.Sequential(FTALinear(1, 1, dtype=torch.float64)),
        lambda: nn.Sequential(FTA()).double(),
    ],
)
def test_a_float64_model_tells_seconds_apart(make):
    minute, model, fresh = 1.7e9 + np.arange(60.0)[:, None], make(), make()
    adapt(model, minute)
    fresh.load_state_dict(model.state_dict())
    assert len(fresh(torch.tensor(minute)).unique(dim=0)) == 60
    assert fresh[0].edges.dtype == torch.float64 and fresh[0].edges[0, -1] == 1.7e9 + 59


def test_a_model_from_the_meta_device_has_no_garbage():
    for bounds in {"tiling": WIDE}, {"tiles": 5}:
        with torch.device("meta"):
            model = network(**bounds)
        model.to_empty(device="cpu")
        assert model[0].tiling == bounds.get("tiling")
    with pytest.raises(RuntimeError, match="no bounds yet"):
        model(X)


@pytest.mark.parametrize("bounds", [{"tiles": 5}, {"tiling": WIDE}], ids=["edges", "given"])
def test_a_buffer_that_a_loader_does_not_fill_holds_no_freed_memory(bounds):
    with torch.device("meta"):
        model = network(**bounds)
    for empty in model, copy.deepcopy(model):
        filled = {name: torch.empty_like(x, device="cpu") for name, x in empty.named_buffers()}
        assert_close(filled, dict(network(**bounds).named_buffers()), equal_nan=True)
    assert {type(x) for x in pickle.loads(pickle.dumps(model)).buffers()} == {torch.Tensor}


def test_copies_and_fusing_keep_the_edges():
    (layer := FTALinear(3, 2, tiles=5, eta=2)).adapt(X)
    unfused = layer.to_modules()
    fused = FTALinear.from_modules(*unfused)
    for other in pickle.loads(pickle.dumps(layer)), nn.Sequential(*unfused), fused:
        assert_close(other(X), layer(X))
    fused.adapt(2 * X)
    assert_close(fused.edges, 2 * layer.edges)


@pytest.mark.parametrize("bounds", [{"tiles": 5}, {"tiling": WIDE}], ids=["edges", "given"])
def test_accelerate_dispatches_a_checkpoint(bounds, tmp_path):
    source = adapted(X) if "tiles" in bounds else network(**bounds)
    safetensors.torch.save_file(source.state_dict(), path := str(tmp_path / "model.safetensors"))
    with accelerate.init_empty_weights(include_buffers=True):
        empty = network(**bounds if "tiles" in bounds else {"tiling": NARROW})
    devices = {"0": "cpu", "1": "cpu", "2": "disk"}
    model = accelerate.load_checkpoint_and_dispatch(empty, path, devices, offload_folder=tmp_path)
    assert torch.equal(model(X), source(X))


@pytest.mark.slow
def test_transformers_loads_a_pretrained_model(python):
    python(
        """
        import pytest, safetensors.torch, torch, transformers
        from fta_adapters.torch import FTA, FTALinear, adapt
        from fta_core import Tiling

        class Config(transformers.PretrainedConfig):
            model_type = "tiled"

        class Model(transformers.PreTrainedModel):
            config_class = Config

            def __init__(self, config):
                super().__init__(config)
                self.first, self.last = FTA(tiles=4, in_features=2), FTALinear(8, 2, 0, 1, 5)
                self.post_init()

            def forward(self, x):
                return self.last(self.first(x))

        x, model = 1990 + torch.rand(20, 2), Model(Config())
        adapt(model, x)
        model.last.tiling = Tiling(-0.1, 1.3, 5)
        model.save_pretrained("saved")
        for options in {}, {"device_map": "cpu"}:
            assert torch.equal(Model.from_pretrained("saved", **options)(x), model(x))
        half = Model.from_pretrained("saved", dtype=torch.bfloat16)
        assert torch.equal(half.first.edges, model.first.edges)
        assert half.last.tiling == model.last.tiling and half.last.weight.itemsize == 2

        # Release 0.1 saved no record, and then the layer keeps its own bounds.
        state = {n: x for n, x in model.state_dict().items() if n != "last.tiling_record"}
        safetensors.torch.save_file(state, "saved/model.safetensors", {"format": "pt"})
        model.last.tiling = Tiling(0, 1, 5)
        assert torch.equal(Model.from_pretrained("saved")(x), model(x))

        # A model that had no FTA saved no edges either, and then the layer is not adapted.
        state = {n: x for n, x in state.items() if not n.startswith("first.")}
        safetensors.torch.save_file(state, "saved/model.safetensors", {"format": "pt"})
        with pytest.raises(RuntimeError, match="no bounds yet"):
            Model.from_pretrained("saved")(x)
        """,
        HF_HUB_OFFLINE=1,
    )
