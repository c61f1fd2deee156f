"""Bounds from data: `Tiling.from_data`, `adapt` in torch, and the scikit-learn transformer."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_checks
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from fta_adapters.sklearn import FTATransformer
from fta_adapters.torch import FTA, TA, FTALinear, adapt, diagnose
from fta_core import Tiling, fit_edges, fta, ta, tile_position

X = (np.random.default_rng(0).standard_normal((600, 3)) * [1e-4, 1, 1e5]).astype("float32")
TABLE = pd.DataFrame(
    {
        "size": [1.5, 2.5, 4.0],
        "open": [True, False, True],
        "rooms": pd.array([1, None, 3], "Int64"),
        "sold": pd.array([None, True, False], "boolean"),
        "new": [True, None, False],
    }
)
AS_NUMBERS = np.array([[1.5, 1, 1, np.nan, 1], [2.5, 0, np.nan, 1, np.nan], [4, 1, 3, 0, 0]])


@pytest.mark.parametrize("unit", [1e-20, 1e-4, 2e4, 1e20])
def test_outputs_do_not_depend_on_units(unit):
    z = np.c_[X, np.full(len(X), 3.0)].astype(float)
    plain, scaled = (fta(x, Tiling.from_data(x, per_feature=True)) for x in (z, z * unit))
    assert_allclose(scaled, plain, atol=1e-9)
    assert (scaled.min(), scaled.max()) == (0, 1)


@pytest.mark.parametrize("ones", [1, 4, 5, 6, 500, 995, 999])
def test_a_flag_gets_both_its_values(ones):
    tiling = Tiling.from_data(np.arange(1000) < ones)
    assert (tiling.low, tiling.high) == (0, 1)


@pytest.mark.parametrize(
    "values", [[5e6], [0.3, 0.1 + 0.2], [1.7e9, 1.7e9 + 900], [0, 5e-324], [1e-40], [-1e30], [0]]
)
def test_bounds_from_float64_serve_float32(values):
    z = np.array(values * 50)[:, None]
    assert ta(z.astype("float32"), Tiling.from_data(z)).any(axis=1).all()


def test_float64_keeps_its_resolution_if_asked():
    tiling = Tiling.from_data([1.7e9, 1.7e9 + 1], dtype="float64")
    assert (tiling.low, tiling.high) == (1.7e9, 1.7e9 + 1)


@pytest.mark.parametrize("kind", [np.asarray, list, pd.Series, torch.tensor])
def test_a_vector_is_one_column(kind):
    want = Tiling.from_data(X[:, 1:2], per_feature=True)
    assert Tiling.from_data(kind(X[:, 1]), per_feature=True) == want and want.features == 1


def test_tables_convert_and_a_text_column_is_named():
    tiling = Tiling.from_data(TABLE, per_feature=True)
    assert (tiling.low, tiling.high) == ((1.5, 0, 1, 0, 0), (4, 1, 3, 1, 1))
    assert_array_equal(fta(TABLE, tiling), fta(AS_NUMBERS, tiling))
    for call in Tiling.from_data, lambda z: fta(z, Tiling(0, 1)), FTATransformer().fit:
        for column in ["a", "b", "c"], ["1", "2", "3"], pd.date_range("2020", periods=3):
            with pytest.raises(TypeError, match="column 'town'"):
                call(TABLE.assign(town=column))
    with pytest.raises(ValueError, match="'blank' has no finite value"):
        Tiling.from_data(TABLE.assign(blank=None), per_feature=True)


def test_a_long_stream_is_sampled_evenly_in_bounded_memory():
    def stream(size):  # sorted, so that a sample of the start would be far off
        for start in range(0, 8_000_000, size):
            steps = np.arange(start, start + size, dtype=float)
            yield np.c_[steps, steps == 7_654_321, steps, steps]

    tracemalloc.start()
    tiling = Tiling.from_data(stream(50_000), per_feature=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the stream is 256 MB
    assert_allclose([tiling.low[0], tiling.high[0]], [40_000, 7_960_000], atol=4_000)
    assert (tiling.low[1], tiling.high[1]) == (0, 1)
    assert Tiling.from_data(stream(400_000), per_feature=True) == tiling


DATA = {
    "array": lambda: X,
    "tensor": lambda: torch.tensor(X),
    "table": lambda: pd.DataFrame(X),
    "list": lambda: np.split(X, 6),
    "numbers": lambda: X.tolist(),
    "dataset": lambda: TensorDataset(torch.tensor(X), torch.zeros(len(X))),
    "generator": lambda: iter(np.split(X, 6)),
    "loader": lambda: DataLoader(TensorDataset(torch.tensor(X), torch.zeros(len(X))), 64),
}


@pytest.mark.parametrize("kind", DATA)
def test_each_layer_adapts(kind):
    for layer in FTA(tiles=7), TA(tiles=7), FTALinear(3, 2, tiles=7):
        with pytest.raises(RuntimeError, match="no bounds yet"):
            layer(torch.tensor(X))
        layer.adapt(DATA[kind]())
        assert_array_equal(layer.edges, fit_edges(X, 7))


class Backwards(nn.Module):
    """Its layers are declared in another order than they run in."""

    def __init__(self):
        super().__init__()
        self.last, self.unused, self.given = FTALinear(4, 1), FTA(), FTA(-9, 9, 1)
        self.middle, self.first = nn.Sequential(nn.Dropout(), nn.Linear(60, 4)), FTA()

    def forward(self, x):
        return self.given(self.last(self.middle(self.first(x))))


@pytest.mark.parametrize("kind", DATA)
def test_a_model_adapts_in_the_order_that_it_runs(kind):
    torch.manual_seed(0)
    model = Backwards()
    adapt(model, DATA[kind](), batch_size=250)
    assert model.training and not len(model.unused.edges) and model.given.tiling.low == -9
    assert_array_equal(model.first.edges, fit_edges(X))
    hidden = model.eval().middle(model.first(torch.tensor(X)))
    assert_allclose(model.last.edges, fit_edges(hidden), 0, 1e-6)
    assert diagnose(model, DATA[kind]())["last"].above < 0.01


def test_a_failed_adapt_changes_nothing():
    model = Backwards()
    nn.init.constant_(model.middle[1].weight, torch.nan)
    with pytest.raises(ValueError, match=r"(?s)no finite value.*layer 'last'"):
        adapt(model, X)
    assert not len(model.first.edges) and model.last.edges.isnan().all()


def test_an_untrained_batch_norm_gives_what_training_will():
    model = nn.Sequential(nn.BatchNorm1d(2), FTA())
    before = copy.deepcopy(model[0].state_dict())
    adapt(model, X[:, 1:])
    assert_allclose(model[1].edges[:, -1], 2.6, atol=0.6)
    assert "edges fit" in diagnose(model, X[:, 1:])["1"].advice and model[0].track_running_stats
    torch.testing.assert_close(model[0].state_dict(), before)


def test_a_frozen_layer_keeps_its_bounds():
    (base := FTALinear(3, 4).requires_grad_(False)).adapt(X)
    adapt(model := nn.Sequential(base, FTALinear(4, 1)), X / 2)
    assert np.array_equal(base.edges, fit_edges(X)) and model[1].edges.isfinite().all()


def test_whole_numbers_reach_an_embedding_as_they_are():
    table = pd.DataFrame({"id": [0, 1, 2]})
    for first in nn.Embedding(3, 2), nn.Linear(1, 2):
        adapt(model := nn.Sequential(first, FTA()), table)
        assert len(model[1].edges) == 2


def test_labels_stay_out_of_the_bounds():
    pairs = TensorDataset(torch.tensor([0.0, 1]), torch.tensor([99.0, 99]))
    assert Tiling.from_data(pairs).high == 1


def test_what_computes_in_float64_keeps_its_resolution():
    seconds, layer = 1.7e9 + np.arange(100.0)[:, None], FTALinear(1, 1, dtype=torch.float64)
    layer.adapt(seconds)
    transformer = FTATransformer().fit(seconds)
    assert layer.edges[0, -1] == transformer.edges_[0, -1] == 1.7e9 + 99
    assert transformer.transform(seconds.astype("float32")).dtype == np.float32


def test_the_transformer_computes_in_the_type_that_it_was_fitted_in():
    """These edges lie between the float32 inputs, and would round onto them."""
    transformer, x = FTATransformer(4).fit(2.0**24 + np.arange(9)[:, None] + 0.5), 2.0**24 + 4
    want = transformer.transform([[x]]).astype("float32")
    assert_array_equal(transformer.transform(np.float32([[x]])), want, strict=True)


def test_inputs_beyond_the_edges_keep_the_end_tile():
    (layer := FTA(tiles=4)).adapt(X[:, 1:2])
    far, transformer = np.float32([[-1e9], [np.finfo("float32").max]]), FTATransformer(4)
    for out in layer(torch.tensor(far)), transformer.fit(X[:, 1:2]).transform(far):
        assert out.tolist() == [[1, 0, 0, 0], [0, 0, 0, 1]]


def test_nan_is_missing_only_where_the_data_had_gaps():
    holed, z = np.float32([[0, 0], [1, 1], [np.nan, 2]]), np.full((1, 2), np.nan, "float32")
    (layer := FTA(tiles=2)).adapt(holed)
    dense, sparse = (FTATransformer(2, sparse_output=s).fit(holed) for s in (False, True))
    for out in layer(torch.tensor(z)), dense.transform(z), sparse.transform(z).toarray():
        assert_array_equal(out, [[0, 0, np.nan, np.nan]])

    model, x = nn.Sequential(FTALinear(2, 4), FTALinear(4, 1)), torch.tensor(holed)
    adapt(model, holed)
    model(x.requires_grad_()).sum().backward()
    assert all(p.grad.isfinite().all() for p in (x, *model.parameters()))
    assert diagnose(model, holed)["0"].missing == pytest.approx(1 / 6)


def test_eta_is_measured_in_tiles():
    (layer := FTA(tiles=4, eta=0.5)).adapt(np.float32([0, 4000]))
    assert layer(torch.tensor([1250.0])).tolist() == [0.5, 1, 0, 0]


def test_channels_adapt():
    layer, images = FTA(tiles=5, axis=1), X.reshape(50, 3, 4, 3)
    adapt(layer, images)
    assert_array_equal(layer.edges, fit_edges(images, 5, axis=1))
    assert layer(torch.tensor(images)).shape == (50, 15, 4, 3)


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda: FTA(-1, 1).adapt(X), ValueError, "build it without bounds"),
        (lambda: adapt(FTA(-1, 1), X), ValueError, "nothing to adapt"),
        (lambda: FTALinear(4, 1).adapt(X), ValueError, "3 features, as its input has 4"),
        (lambda: FTA().adapt([X, X[:, :2]]), ValueError, "3 features, and another 2"),
        (lambda: FTA().adapt(iter([])), ValueError, "no values"),
        (lambda: adapt(FTA(), X[:, 0]), ValueError, "If it is a column"),
        (lambda: FTA(low=0), TypeError, "both low and high"),
        (lambda: FTA(tiles=0), ValueError, "tiles"),
        (lambda: FTA(tiles=5, tiling=Tiling(0, 1)), TypeError, "already sets tiles"),
        (lambda: FTA(nn.Parameter(torch.zeros(())), 1), TypeError, "tile_position"),
        (lambda: Tiling(0, [nn.Parameter(torch.ones(()))]), TypeError, "tile_position"),
    ],
)
def test_bad_calls(call, error, word):
    with pytest.raises(error, match=word):
        call()


def test_a_subclass_sees_its_real_tiling():
    class Measured(FTA):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.width = self.out_features(3)

    assert Measured.from_tiling(Tiling(0, 1, 5)).width == 15


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")  # for SCIPY_ARRAY_API
@pytest.mark.parametrize("sparse_output", [False, True])
def test_scikit_learns_checks(sparse_output):
    results = estimator_checks.check_estimator(FTATransformer(sparse_output=sparse_output))
    assert sum(result["status"] == "passed" for result in results) > 30


def test_the_transformer_is_the_same_fitting():
    dense = FTATransformer(4).set_output(transform="pandas").fit(TABLE)
    out = dense.transform(TABLE)
    assert_array_equal(dense.edges_, fit_edges(TABLE, 4))
    assert list(out.columns[3:5]) == ["size_tile_3", "open_tile_0"]
    positions = tile_position(AS_NUMBERS, dense.edges_, gaps=[0, 0, 1, 1, 1])
    assert_array_equal(out, fta(positions, Tiling.of_positions(4)))
    with pytest.raises(ValueError, match="feature names should match"):
        dense.transform(TABLE.iloc[:, ::-1])
    sparse = FTATransformer(sparse_output=True).fit_transform(X)
    assert_array_equal(sparse.toarray(), FTATransformer().fit_transform(X), strict=True)
    assert sparse.nnz == np.count_nonzero(sparse.toarray())
