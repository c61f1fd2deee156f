"""An eager call waits for a GPU only after the record was written, and asserts nothing there."""

import contextlib
import copy
import gc

import pytest
import torch
from torch import func, nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from fta_adapters.torch import FTA, FTALinear, adapt, diagnose
from fta_core import Tiling

X = torch.randn(64, 3, generator=torch.manual_seed(0)).exp()
NARROW, WIDE = Tiling(0, 2, 5), Tiling(-1 / 3, 7.1, 5, ramp="continuous")

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Remote(torch.Tensor):
    """Stands in for a record on a GPU, with no help from the code under test."""

    is_cpu = False

    def cpu(self):
        return super().cpu().as_subclass(torch.Tensor).clone()


class NothingTouchesRemote(TorchFunctionMode):
    ALLOWED = (
        "__get__",
        "untyped_storage",
        "storage_offset",
        "is_inference",
    )  # none needs the device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert Remote not in types or function.__name__ in self.ALLOWED, function
        return function(*args, **kwargs or {})


@contextlib.contextmanager
def never_synchronising():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class StandIn:
    x, never_waiting = X, NothingTouchesRemote

    def layer(self, tiling):
        layer = FTA(tiling=tiling)
        layer.tiling_record = layer.tiling_record.as_subclass(Remote)
        layer(X)
        return layer


class Cuda:
    def __init__(self):
        self.x, self.never_waiting = X.cuda(), never_synchronising

    def layer(self, tiling):
        (layer := FTA(tiling=tiling).cuda())(self.x)
        return layer


@pytest.fixture(params=[StandIn, pytest.param(Cuda, marks=needs_a_gpu)])
def gpu(request):
    return request.param()


pytestmark = pytest.mark.filterwarnings("ignore:Synchronization debug mode")


def test_a_record_is_read_only_after_a_write(gpu):
    source, target = gpu.layer(WIDE), gpu.layer(NARROW)
    target.tiling_record.copy_(source.tiling_record)
    with (
        pytest.raises((AssertionError, RuntimeError), match=r"cpu|synchroniz"),
        gpu.never_waiting(),
    ):
        target(gpu.x)
    first = target(gpu.x)
    with gpu.never_waiting():
        second = target(gpu.x)
    assert torch.equal(first, source(gpu.x)) and torch.equal(second, first)


def test_records_that_take_turns_are_each_read_once(gpu):
    """As a network's and its target's do in TorchRL."""
    layer, others = gpu.layer(NARROW), [gpu.layer(WIDE), gpu.layer(NARROW)]
    with gpu.never_waiting():
        outs = [func.functional_call(layer, dict(x.named_buffers()), gpu.x) for x in others * 2]
    assert_close(outs, [other(gpu.x) for other in others * 2], rtol=0, atol=0)


def test_a_new_record_is_never_taken_for_one_that_was_freed(gpu):
    layer, sources = gpu.layer(NARROW), [gpu.layer(WIDE), gpu.layer(NARROW)]
    for source in sources * 10:
        out = func.functional_call(layer, {"tiling_record": source.tiling_record.clone()}, gpu.x)
        assert torch.equal(out, source(gpu.x))


def test_a_record_that_counts_no_writes_is_read_at_each_call(gpu):
    source, target = gpu.layer(WIDE), gpu.layer(NARROW)
    with torch.inference_mode():
        target.tiling_record = target.tiling_record.clone()
        target(gpu.x)
        target.tiling_record.copy_(source.tiling_record)
        assert torch.equal(target(gpu.x), source(gpu.x))


def network(data):
    model = nn.Sequential(FTA(tiles=5), nn.Linear(15, 4), FTALinear(4, 2, tiling=WIDE)).cuda()
    adapt(model, data)
    return model


@needs_a_gpu
def test_a_training_step_neither_waits_nor_asserts():
    model, x = network(X), X.cuda().requires_grad_()
    model(x).sum().backward()
    model.load_state_dict(network(5 * X).state_dict())
    with never_synchronising(), torch.profiler.profile(acc_events=True) as profile:
        model(x).sum().backward()
    assert not [event.name for event in profile.events() if "assert" in event.name]


@needs_a_gpu
@pytest.mark.parametrize("change", ["load", "adapt"])
def test_a_captured_graph_follows_new_edges(change):
    model, x = network(X), X.cuda()
    with torch.no_grad():
        model(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = model(x)
    before = model(x)
    if change == "load":
        model.load_state_dict(network(5 * X).state_dict())
    else:
        adapt(model, 5 * X)
    gc.collect()
    litter = [torch.full((size,), torch.nan, device="cuda") for size in range(1, 300)]
    graph.replay()
    assert torch.equal(out, model(x)) and not torch.equal(out, before) and litter[0].isnan()


@needs_a_gpu
def test_the_gpu_and_the_cpu_agree():
    model = network(X)
    on_cpu = copy.deepcopy(model).cpu()
    assert_close(model(X.cuda()).cpu(), on_cpu(X))
    assert diagnose(model, X)["0"] == diagnose(on_cpu, X)["0"]


@needs_a_gpu
@pytest.mark.slow
def test_compiled_cuda_graphs_follow_a_load():
    torch.compiler.reset()
    model, x = network(X), X.cuda()
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    with torch.no_grad():
        for data in X, 2 * X, 3 * X, 4 * X:
            model.load_state_dict(network(data).state_dict())
            assert_close(compiled(x), model(x))


@needs_a_gpu
def test_an_ensemble_under_vmap():
    models, x = [network(X), network(5 * X)], X.cuda()
    base, state = copy.deepcopy(models[0]).to("meta"), func.stack_module_state(models)
    call = func.vmap(lambda *state: func.functional_call(base, state, x))
    assert_close(call(*state), torch.stack([model(x) for model in models]))
    loss = func.grad(lambda weights: func.functional_call(base, (weights, buffers), x).sum())
    buffers = {name: buffer.clone() for name, buffer in models[0].named_buffers()}
    assert loss(dict(models[0].named_parameters()))["2.weight"].any()
