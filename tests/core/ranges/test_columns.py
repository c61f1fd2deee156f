"""Fitting keeps what matters in a column: its tail, its rare values and its resolution."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from fta_adapters import torch as adapter
from fta_adapters.sklearn import FTATransformer
from fta_adapters.torch import FTA, FTALinear
from fta_core import Tiling, diagnose, fit_edges, fta, fta_matmul, tile_position

RNG = np.random.default_rng(0)
DELAYS = RNG.lognormal(2, 1, 5000)
SECONDS = 1_700_000_000 + torch.arange(600)[:, None]


@pytest.mark.parametrize("zeros", [0, 2_000_000])
def test_a_real_tail_is_kept_and_wild_values_are_not(zeros):
    column = np.r_[DELAYS, np.zeros(zeros)]
    wild = RNG.permutation(np.r_[column, [1e7, -1e7] * 3])
    low, high = fit_edges(wild)[0, [0, -1]]
    assert low == column.min() and np.quantile(DELAYS, 0.995) < high <= DELAYS.max()
    assert fit_edges(DELAYS)[0, -1] == DELAYS.max()
    assert fit_edges(DELAYS, coverage=0.99)[0, -1] < DELAYS.max() / 2


def test_the_fence_lies_three_central_ranges_out():
    central = np.linspace(0, 1, 2001)
    assert_allclose(fit_edges([*central, 3.9, 4.1, -2.9, -3.1])[0, [0, -1]], [-2.9, 3.9])


@pytest.mark.parametrize("background", [np.nan, 0, -999])
@pytest.mark.parametrize("rows", ["anywhere", "first", "last"])
def test_a_column_with_few_values_in_a_large_table_gets_its_edges_from_all_of_them(
    background, rows
):
    table, values = RNG.random((100_000, 200), np.float32), 1 + DELAYS[:500].astype("float32")
    places = {"anywhere": RNG.permutation(100_000), "first": range(500), "last": range(-500, 0)}
    table[:, 7] = background
    table[places[rows][:500], 7] = values
    edges = fit_edges(table, 10)
    counts = np.histogram(values, edges[7])[0]
    assert counts.sum() == 500 and np.sort(counts)[-6:].min() > 30 and counts.max() < 100
    assert_array_equal(fit_edges(np.split(table, 16), 10), edges)


@pytest.mark.parametrize("minutes", [3, 13, 30])
def test_float32_timestamps_keep_every_value_that_float32_has(minutes):
    seconds = np.float32(1.7e9 + np.arange(60 * minutes))[:, None]
    codes = FTATransformer().fit_transform(seconds)
    assert len(np.unique(codes, axis=0)) == len(np.unique(seconds)) > 1


def test_a_float32_layer_fits_edges_that_float32_can_hold():
    (layer := FTA()).adapt(np.array([1, 1 + 1e-12]))
    assert (layer.edges.diff() > 0).all()


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_integers_take_the_type_of_a_float64_layer(dtype):
    seconds, bounds = SECONDS.to(dtype), Tiling(1.7e9, 1.7e9 + 599, ramp="continuous")
    layers = FTA().double(), FTALinear(1, 4, dtype=torch.float64)
    for layer in layers:
        layer.adapt(seconds)
    weight = torch.rand(20, 4, dtype=torch.float64)
    calls = [*layers, FTA(tiling=bounds).double(), lambda z: fta_matmul(z, weight, bounds)]
    for call in *calls, lambda z: tile_position(z, layers[0].edges):
        assert len(call(seconds).unique(dim=0)) == 600
    assert adapter.diagnose(layers[0], seconds)["model"].advice == "The edges fit."


def test_a_float32_layer_says_that_it_rounds_large_integers():
    (layer := FTA()).adapt(SECONDS)
    advice = adapter.diagnose(layer, SECONDS)["model"].advice
    assert advice.startswith("Rounded: the inputs arrive as float32") and "offset" in advice


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        (RNG.uniform(1990, 2020, 500), "bfloat16"),
        (RNG.normal(40.7, 0.05, 500), "float16"),
        (1.7e9 + np.arange(500), "bfloat16"),
        (RNG.uniform(0, 1e5, 500), "float16"),
    ],
    ids=["years", "latitudes", "one value", "overflow"],
)
def test_a_column_that_a_half_type_has_rounded_is_named(column, dtype):
    harmless = RNG.normal(size=500), RNG.integers(2, size=500), np.ones(500), DELAYS[:500]
    table = np.c_[*harmless, column]
    for z in torch.tensor(table).to(getattr(torch, dtype)), jnp.asarray(table).astype(dtype):
        advice = diagnose(z, edges=fit_edges(z)).advice
        assert (
            f"arrive as {dtype}, which is too coarse for 1 of 5 features: 4. Under mixed" in advice
        )
        assert "fits" in diagnose(z[:, :1], Tiling(-3, 3)).advice


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"rooms": pd.Categorical([30, None, 10, 2.5], [30, 2.5, 10])}),
        pd.DataFrame({"rooms": pd.Categorical([30, None, 10, 2.5], ordered=True)}),
        pa.table({"rooms": pa.array([30, None, 10, 2.5]).dictionary_encode()}),
    ],
)
def test_a_category_of_numbers_is_read_as_those_numbers(table):
    numbers = [[30], [np.nan], [10], [2.5]]
    assert_array_equal(fta(table, Tiling(0, 30)), fta(numbers, Tiling(0, 30)))
    assert_array_equal(FTATransformer().fit(table).edges_, fit_edges(numbers))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"code": pd.Categorical(["1", "2"])}),
        pl.DataFrame({"code": pl.Series(["1", "2"], dtype=pl.Categorical)}),
    ],
)
def test_a_category_of_text_is_refused(table):
    with pytest.raises(TypeError, match="column 'code' holds Categorical"):
        fit_edges(table)


def test_cross_validation_where_any_column_may_be_missing():
    x = RNG.normal(size=(100, 3))
    y = np.sin(2 * x[:, 0])
    x[0, 1] = x[1:, 2] = np.nan  # so one fold meets its first NaN, and one has no value to fit

    def scores(**options):
        model = make_pipeline(FTATransformer(10, **options), Ridge(0.1))
        return cross_val_score(model, x, y, error_score="raise")

    assert scores(missing="any").min() > 0.8
    with pytest.raises(ValueError, match='missing="any"'):
        scores()
