"""`adapt` and `diagnose` take what a torch model takes, and leave the rest of it as it was."""

import collections
import copy
from concurrent.futures import ThreadPoolExecutor

import loralib
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

from fta_adapters.torch import FTA, FTALinear, adapt, diagnose
from fta_core import fit_edges

X = torch.randn(64, 3, generator=torch.manual_seed(0)).exp()
CODES = torch.arange(64) % 4


def test_another_thread_and_the_source_of_the_data_get_the_models_own_outputs():
    model = nn.Sequential(nn.Identity(), nn.BatchNorm1d(3), FTA(), FTALinear(60, 2)).eval()
    adapt(model, X)
    want, outputs = model(X), []

    def call_from_another_thread(module, args):
        if args[0] is not X:
            outputs.append(pool.submit(model, X).result())

    class Batches:
        def __iter__(self):
            for batch in (X**2).split(32):
                outputs.append(model(X))
                yield batch

    with ThreadPoolExecutor() as pool, model[0].register_forward_pre_hook(call_from_another_thread):
        diagnose(model, Batches())
        adapt(model, Batches())
    assert len(outputs) == 16 and all(torch.equal(out, want) for out in outputs)
    assert not torch.equal(model(X), want)


@pytest.mark.parametrize("survey", [adapt, diagnose])
def test_a_lora_layer_goes_on_learning(survey):
    model = nn.Sequential(loralib.Linear(3, 3, r=2), nn.Dropout(), FTALinear(3, 1))
    model[2].adapt(X)
    model[1].eval()
    survey(model, X)
    model(X).sum().backward()
    assert not model[0].merged and model[0].lora_B.grad.any()
    assert [m.training for m in model.modules()] == [True, True, False, True]


def frozen(module):
    return module.requires_grad_(False)


def before(*others):
    return lambda layer: nn.Sequential(layer, *others)


class Around(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.head, self.layer = nn.Linear(60, 1), layer

    def forward(self, x):
        return self.head(self.layer(x))


@pytest.mark.parametrize(
    ("make", "is_frozen"),
    [
        (before(frozen(nn.Linear(60, 1))), True),
        (before(nn.Dropout(), frozen(nn.Linear(60, 1)), nn.Linear(1, 1)), True),
        (
            lambda x: nn.Sequential(nn.Sequential(frozen(nn.Linear(3, 3)), x), nn.Linear(60, 1)),
            True,
        ),
        (lambda x: frozen(Around(x)), True),
        (Around, False),
        (before(nn.Linear(60, 1), frozen(nn.Linear(1, 1))), False),
        (lambda x: nn.Sequential(frozen(nn.Linear(3, 3)), x, nn.Linear(60, 1)), False),
        (before(), False),
    ],
)
def test_an_activation_is_frozen_with_the_weights_around_it(make, is_frozen):
    part = make(layer := FTA())
    adapt(part, X)  # it has no edges to keep yet
    edges = layer.edges.clone()
    adapt(nn.Sequential(part, FTA()), 2 * X)
    assert torch.equal(layer.edges, edges) == is_frozen


def test_a_batch_norm_that_was_loaded_without_its_count_has_trained():
    model = nn.Sequential(nn.BatchNorm1d(3), FTA(-3, 3))
    for statistic in "running_mean", "running_var":
        loaded = copy.deepcopy(model)
        loaded.load_state_dict({f"0.{statistic}": torch.full((3,), 2.0)}, strict=False)
        assert diagnose(loaded, X + 100)["1"].above == 1
    assert diagnose(model, X + 100)["1"].above < 0.05


@pytest.mark.parametrize("make", [lambda: nn.BatchNorm1d(3, eps=0.5), nn.LazyBatchNorm1d])
def test_an_untrained_batch_norm_gives_exactly_what_training_will(make):
    images, model = X.reshape(16, 3, 4), nn.Sequential(make(), FTA(axis=1))
    adapt(model, images)
    assert not model[0].running_mean.any() and not model[0].num_batches_tracked
    assert_close(model[1].edges, fit_edges(model[0](images), axis=1))


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.tiled, self.embedding = nn.Sequential(FTA(), FTA()), nn.Embedding(4, 1)

    def forward(self, numbers, codes=None):
        return self.tiled(numbers) + self.embedding(codes)


class OnePair(TwoInputs):
    def forward(self, pair):
        return super().forward(*pair)


Pair = collections.namedtuple("Pair", ["numbers", "codes"])
SEVERAL = {
    "loader": lambda: DataLoader([((x, code), 0) for x, code in zip(X, CODES, strict=True)], 24),
    "tuple": lambda: (X, CODES),
    "named tuple": lambda: Pair(X.numpy(), CODES.numpy()),
    "iterator": lambda: (((X[n : n + 8], CODES[n : n + 8]), 0) for n in range(0, 64, 8)),
}


@pytest.mark.parametrize("kind", SEVERAL)
@pytest.mark.parametrize("make", [TwoInputs, OnePair])
def test_several_inputs_are_passed_as_the_model_takes_them(make, kind):
    adapt(model := make(), SEVERAL[kind](), batch_size=24)
    assert torch.equal(model.tiled[0].edges, fit_edges(X))
    assert diagnose(model, SEVERAL[kind]())["tiled.0"].above == 0


@pytest.mark.parametrize("kind", [dict, collections.UserDict, lambda **named: [named]])
def test_a_dict_of_the_models_arguments(kind):
    adapt(model := TwoInputs(), kind(numbers=X, codes=CODES))
    assert torch.equal(model.tiled[0].edges, fit_edges(X))


def test_the_arguments_of_one_call_are_not_cut_up():
    x, codes = X.repeat(20, 1), CODES.repeat(20)
    adapt(model := TwoInputs(), (x, codes))
    assert diagnose(model, x, codes=codes) == diagnose(model, (x, codes))


@pytest.mark.parametrize("kind", [lambda x: x, lambda x: x.split(24), lambda x: iter(x.split(24))])
def test_a_tensordict(kind):
    data = TensorDict({"next": {"observation": X}}, batch_size=[64])
    layers, sizes = nn.Sequential(FTA(), FTA()), set()
    layers.register_forward_pre_hook(lambda _, args: sizes.add(len(args[0])))
    model = TensorDictModule(layers, [("next", "observation")], [("next", "tiles")])
    batches = kind(data)
    adapt(model, list(batches) if isinstance(batches, tuple) else batches, batch_size=24)
    assert torch.equal(layers[0].edges, fit_edges(X)) and sizes == {24, 16}
    assert diagnose(model, [data])["module.0"].above == 0 and "tiles" not in data["next"]


@pytest.mark.parametrize(
    ("model", "width", "size"),
    [
        (nn.Sequential(FTA()), 3, 1024),
        (nn.Sequential(FTA(tiles=1000)), 400, 83),
        (nn.Sequential(FTA(tiles=1000)), 4000, 32),
        (nn.Sequential(nn.Linear(3, 400), FTALinear(400, 1, tiles=1000)), 3, 83),
    ],
)
def test_a_wide_layer_gets_small_batches(model, width, size):
    def stop(module, args):
        raise LookupError(f"{len(args[0])} examples")

    with model.register_forward_pre_hook(stop), pytest.raises(LookupError, match=f"^{size} ex"):
        adapt(model, np.zeros((2000, width), "float32"))


def test_a_diagnosis_knows_the_gaps_and_each_width_of_a_shared_layer():
    holed, shared = X.where(X < 5, torch.nan), FTA(0, 1, tiles=2)
    adapt(model := nn.Sequential(FTA(tiles=2), shared, shared), holed)
    reports = diagnose(model, holed)
    assert list(reports) == ["0", "1 at width 6", "1 at width 12"]
    assert reports["0"].nan == 0 < reports["0"].missing


def test_a_dict_with_one_key_is_one_argument():
    class Model(TwoInputs):
        def forward(self, row):
            return self.tiled(row["row"])

    adapt(model := Model(), {"row": X})
    assert torch.equal(model.tiled[0].edges, fit_edges(X))


def test_an_untrained_batch_norm_in_half_precision():
    model = nn.Sequential(nn.BatchNorm1d(3), FTA(-3, 3)).half()
    report = diagnose(model, (1000 * X).half())["1"]  # whose variance would overflow
    assert 0 < report.above < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda x: torch.compile(x, backend="eager")])
def test_a_model_inside_a_wrapper(wrap):
    adapt(wrapped := wrap(nn.Sequential(layer := FTA())), X)
    wrapped(X)
    adapt(wrapped, 2 * X)
    assert torch.equal(layer.edges.cpu(), fit_edges(2 * X))
