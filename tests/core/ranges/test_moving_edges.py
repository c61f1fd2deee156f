"""Edges that grow with a stream, and weights that follow them."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from fta_core import Tiling, fit_edges, fta, fta_linear, plot, refit_weights, tile_position

X = np.random.default_rng(0).uniform(-2, 2, (2000, 3))
Y = np.c_[np.sin(1.5 * X[:, 0]) + np.cos(X[:, 1]) / 2 + X[:, 2] / 10, 7 + X[:, 0] ** 2]


def learned(x, y, tiling, edges=None, gaps=None):
    """A ridge regression's weight and bias."""
    tiles = fta(x if edges is None else tile_position(x, edges, gaps=gaps), tiling)
    weight = np.linalg.solve(tiles.T @ tiles + 0.1 * np.eye(tiles.shape[1]), tiles.T @ (y - 1))
    return weight, np.ones(y.shape[1])


def change(before, after):
    return (np.sqrt(np.mean((after - before) ** 2, 0)) / before.std(0)).max()


@pytest.mark.parametrize("tiles", [10, 15, 20, 41])
@pytest.mark.parametrize("eta", [1, 2.5])
@pytest.mark.parametrize("has_bias", [True, False])
def test_outputs_stay_on_data_that_is_half_as_wide_again(tiles, eta, has_bias):
    old, new, tiling = (
        fit_edges(X, tiles),
        fit_edges(1.5 * X, tiles),
        Tiling.of_positions(tiles, eta),
    )
    weight, bias = learned(X, Y - Y.mean(0), tiling, old)
    bias = bias if has_bias else None
    before = fta_linear(tile_position(X, old), weight, bias, tiling)
    after = fta_linear(
        tile_position(X, new), *refit_weights(weight, bias, old, new, tiling), tiling
    )
    without_refit = fta_linear(tile_position(X, new), weight, bias, tiling)
    assert change(before, after) < change(before, without_refit) / 5
    if tiles >= 15 and eta == 1:  # fewer tiles, or wider ramps, have less room for the old curve
        assert change(before, after) < 0.05


def test_narrower_edges_keep_the_curve_inside_them_as_well_as_any_weights_could():
    old, new, tiling = fit_edges(X), fit_edges(X / 2), Tiling.of_positions()
    weights = learned(X, Y, tiling, old)
    after = fta_linear(tile_position(X / 2, new), *refit_weights(*weights, old, new), tiling)
    before = fta_linear(tile_position(X / 2, old), *weights, tiling)
    columns = np.c_[fta(tile_position(X / 2, new), tiling), np.ones(len(X))]
    assert change(before, after) < 1.1 * change(
        before, columns @ np.linalg.lstsq(columns, before)[0]
    )


def test_data_keeps_the_levels_of_a_discrete_feature():
    codes, tiling = np.arange(400.0)[:, None] % 4, Tiling.of_positions()
    old, new = fit_edges(codes), fit_edges(np.r_[codes, 1.5 * codes])
    weights = learned(codes, np.cos(3 * codes), tiling, old)
    before = fta_linear(tile_position(codes, old), *weights, tiling)
    refitted = refit_weights(*weights, old, new, data=codes)
    assert change(before, fta_linear(tile_position(codes, new), *refitted, tiling)) < 0.01


def test_missing_values_and_features_that_stay_keep_their_outputs_exactly():
    old, tiling, gaps = fit_edges(X), Tiling.of_positions(), [1, 0, 0]
    new = old * [[1.5], [1], [1]]
    weight, bias = learned(X, Y, tiling, old)
    refitted, shifted = refit_weights(weight, bias, old, new, gaps=gaps)
    assert_array_equal(refitted[20:], weight[20:])
    assert_array_equal(shifted, bias)
    assert not np.array_equal(refit_weights(weight, bias, old, new)[1], bias)


@pytest.mark.parametrize("ramp", ["paper", "continuous"])
def test_weights_that_were_learned_on_given_bounds(ramp):
    bounds, new = Tiling([-2, -3, -2], 2, eta=1, ramp=ramp), fit_edges(X)
    weights = learned(X, Y, bounds)
    after = fta_linear(
        tile_position(X, new), *refit_weights(*weights, bounds, new), Tiling.of_positions()
    )
    assert change(fta_linear(X, *weights, bounds), after) < 0.05


@pytest.mark.parametrize(
    "put", [np.float32, jnp.asarray, torch.tensor, lambda x: torch.tensor(x).bfloat16()]
)
def test_the_weights_keep_their_library_and_type(put):
    old, new = fit_edges(X), fit_edges(1.5 * X)
    weights = learned(X, Y - 7, Tiling.of_positions(), old)
    given = [put(x) for x in weights]
    refitted = refit_weights(*given, jnp.asarray(old), torch.tensor(new))
    for got, like, want in zip(refitted, given, refit_weights(*weights, old, new), strict=True):
        assert (type(got), got.dtype) == (type(like), like.dtype)
        assert_allclose(got.tolist(), want, atol=0.1)


EDGES, WEIGHT = fit_edges(X, 4), np.ones((12, 1))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: refit_weights(WEIGHT.T, None, EDGES, EDGES), r"weight of shape \(d·k, out\)"),
        (lambda: refit_weights(WEIGHT, [1, 2], EDGES, EDGES), r"bias must have shape \(1,\)"),
        (lambda: refit_weights(WEIGHT, None, EDGES[:2], EDGES), "old edges have shape"),
        (lambda: refit_weights(WEIGHT, None, -EDGES, EDGES), "must not fall"),
        (lambda: refit_weights(WEIGHT, None, Tiling(0, 1), EDGES), "cannot have been learned"),
        (lambda: refit_weights(WEIGHT, None, EDGES, EDGES, data=X[:, :2]), "the data has 2"),
        (lambda: refit_weights(WEIGHT, None, EDGES, EDGES, gaps=[1]), "gaps must have shape"),
        (lambda: refit_weights(np.ones((2000, 1)), None, *[[range(2001)]] * 2), "at most 1,024"),
        (lambda: fit_edges(X, 5, edges=EDGES), "edges must have shape"),
        (lambda: fit_edges(X[:, :2], edges=EDGES), "edges for 3 features"),
        (lambda: fit_edges(X, edges=EDGES * np.nan, grow=True), "must be finite"),
        (lambda: fit_edges(X, gaps=[1]), "gaps must have shape"),
        (lambda: fit_edges(X, missing="all"), "'seen' or 'any'"),
        (lambda: fit_edges(X * 1e39, edges=np.float32(EDGES), grow=True), "too large"),
        (lambda: plot.curves(WEIGHT, ["a"], edges=EDGES), "1 names for 3 features"),
        (lambda: plot.curves(WEIGHT, features=["a"], edges=EDGES), "no feature is named 'a'"),
        (lambda: plot.curves(WEIGHT[1:], edges=EDGES), "4 rows per feature"),
        (lambda: plot.curves(np.ones((33, 1)), tiling=Tiling(0, 1, 1)), "1 to 32 features"),
    ],
)
def test_bad_calls(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("seed", range(40))
def test_growing_covers_the_old_range_and_the_new_data_with_edges_in_order(seed):
    rng = np.random.default_rng(seed)
    draw = [rng.random, rng.standard_normal, lambda n: rng.lognormal(0, 2, n)][seed % 3]
    tiles, dtype = int(rng.choice([1, 2, 3, 20])), rng.choice(["float32", "float64"])
    edges = fit_edges(draw(300).astype(dtype), tiles)
    for _ in range(6):
        window = draw(100) * 10 ** rng.uniform(-1, 1) + rng.normal() * 10 ** rng.uniform(0, 3)
        old, edges = edges, fit_edges(window, edges=edges, grow=True)
        assert edges.dtype == dtype and (np.diff(edges) >= 0).all()
        assert edges[0, 0] <= old[0, 0] and old[0, -1] <= edges[0, -1]
        half_a_tile = np.ptp(edges) / tiles / 2
        outside = (window < edges[0, 0] - half_a_tile) | (window > edges[0, -1] + half_a_tile)
        assert outside.sum() <= 7  # as many as chance can put there, and a wild value


def test_growing_leaves_headroom_and_shares_the_tiles_by_width():
    edges = fit_edges(np.linspace(0, 12, 100), edges=[np.arange(11.0)], grow=True)
    assert_allclose(edges[0], [*np.linspace(0, 10, 8), 35 / 3, 40 / 3, 15])
    mirrored = fit_edges(-np.linspace(0, 12, 100), edges=[np.arange(-10.0, 1)], grow=True)
    assert_array_equal(mirrored, -edges[:, ::-1])


def test_a_jump_spends_one_tile_on_the_emptiness_and_a_wild_value_none():
    old = np.linspace(0, 1, 21)[None]
    jumped = fit_edges(np.linspace(1000, 1001, 100), edges=old, grow=True)
    assert (jumped <= 1).sum() == 11 and (jumped > 999).sum() == 10
    assert fit_edges(np.linspace(-0.5, 0, 100), edges=jumped, grow=True)[0, 0] > -2
    assert_array_equal(fit_edges([*old[0], 1e7], edges=old, grow=True), old)


@pytest.mark.parametrize("kind", ["random", "standard_normal", "lognormal", "standard_exponential"])
@pytest.mark.parametrize("window", [8, 128, 800])
def test_a_stream_that_does_not_drift_moves_no_edge(kind, window):
    stream = getattr(np.random.default_rng(0), kind)(size=(800 + 200 * window, 3))
    edges = fit_edges(stream[:800], 40)
    for data in np.split(stream[800:], 200):
        assert_array_equal(fit_edges(data, edges=edges, grow=True), edges)


def tiles_over(edges, values):
    return np.ptp(tile_position(values[:, None], edges))


@pytest.mark.parametrize(("window", "wild"), [(0, 1), (2, 2), (2, 6), (2, 30), (2, 100)])
def test_wild_values_in_one_window_do_not_stop_later_growth(window, wild):
    stream = np.linspace(1, 11, 4000) + np.random.default_rng(0).uniform(-1, 1, 4000)
    windows, edges = stream.reshape(40, 100).copy(), None
    windows[window, :wild] = 9999
    for values in windows:
        edges = fit_edges(values, 30, edges=edges, grow=True)
    assert tiles_over(edges, stream[2000:]) > 10 and tiles_over(edges, stream[:1000]) > 4
    assert (edges[0, -1] > 9999) == (wild >= 30)


def test_a_tail_that_the_first_window_missed_takes_few_tiles():
    values = np.random.default_rng(0).lognormal(size=2000)
    old = fit_edges(values[values < 5])
    new = fit_edges(values, edges=old, grow=True)
    assert (values > new[0, -1]).sum() <= 1 and (new > old[0, -1]).sum() <= 4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tiles", [7, 20])
@pytest.mark.parametrize(
    ("first", "low", "high"), [(1013, 1000, 1030), (0, 9, 10), (np.nan, 0, 0.01)]
)
def test_a_column_that_began_constant_or_missing_gets_tiles(first, low, high, tiles, dtype):
    window, later = np.full(100, first, dtype), np.linspace(low, high, 100)
    edges = fit_edges(window, tiles, missing="any")
    assert_array_equal(fit_edges(window, edges=edges, missing="any", grow=True), edges)
    edges = fit_edges(later, edges=edges, grow=True)
    assert tiles_over(edges, later) > 0.7 * tiles and not first < edges[0, 0]


@pytest.mark.parametrize("count", [20, 100, 200, 400])
def test_one_wild_value_is_left_out_of_a_small_sample(count):
    assert fit_edges([*X[: count - 1, 0], 9999])[0, -1] < 2


@pytest.mark.parametrize("grow", [False, True])
def test_gaps_stay_and_a_feature_that_is_wholly_missing_keeps_its_edges(grow):
    holed = X.copy()
    holed[0, 0] = np.nan
    edges, gaps = fit_edges(holed, return_gaps=True)
    earlier = {"edges": edges, "gaps": gaps, "grow": grow, "return_gaps": True}
    assert fit_edges(X, **earlier)[1].tolist() == [1, 0, 0]
    new, _ = fit_edges(X * [np.nan, 2, 2], **earlier)
    assert_array_equal(new[0], edges[0])
    with pytest.raises(ValueError, match=r'feature 1 has no finite value.*missing="any"'):
        fit_edges(X * [1, np.nan, 1], **earlier)


def test_curves_are_drawn_in_each_columns_units_under_its_name():
    plt.switch_backend("agg")
    table = pd.DataFrame(X * [1, 1000, 1], columns=["a", "in $ or $", "c"])
    edges, tiling = fit_edges(table), Tiling.of_positions()
    weight, _ = learned(table.to_numpy(), Y, tiling, edges)
    figure = plot.curves(weight, table, ["in $ or $", 0], edges=edges)
    figure.canvas.draw()
    assert [axes.get_xlabel() for axes in figure.axes] == ["in $ or $", "a"]
    z, values = figure.axes[0].lines[0].get_data()
    assert (z[0], z[-1]) == (edges[1, 0], edges[1, -1])
    assert np.std(values - np.cos(z / 1000) / 2) < 0.02 and len(figure.legends[0].texts) == 2
    assert len(plot.curves(weight, table, "in $ or $", edges=edges).axes) == 1
    plt.close("all")


@pytest.mark.parametrize("tiles", [1, 2, 4, 5, 21])
@pytest.mark.parametrize("flag", [(-1, 1), (1, 3), (1, 5), (3, 11)])
def test_a_flag_is_not_taken_for_a_constant_when_a_window_has_one_of_its_values(flag, tiles):
    edges = fit_edges(np.tile(flag, 50)[:, None], tiles)
    window = np.full((100, 1), flag[1])
    np.testing.assert_array_equal(fit_edges(window, edges=edges, grow=True), edges)
