"""Edges as arrays: `tile_position`, `fit_edges`, and diagnosis. Conformance checks the bits."""

import io
import re

import dask.array as da
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import func

from fta_core import Tiling, diagnose, fit_edges, fta, plot, tile_position

RNG = np.random.default_rng(0)
SKEWED = RNG.lognormal(0, 2, (2000, 3)) * [1, 1e-6, 1e6]
EDGES = np.float32([[0, 1, 1, 10], [-3, -1, 0, 4]])
Z = np.float32([[-5, -2], [0.5, 3], [5.5, np.nan], [np.inf, -0.5]])
POSITIONS = np.float32([[0, 0.5], [0.5, 2.75], [2.5, np.nan], [3, 1.5]])
LIBRARIES = np.asarray, torch.tensor, jnp.asarray, da.from_array


@pytest.mark.parametrize("asarray", LIBRARIES)
def test_worked_values(asarray):
    z = asarray(Z)
    for edges in asarray(EDGES), EDGES, EDGES.tolist():
        out = tile_position(z, edges)
        assert type(out) is type(z)
        assert_array_equal(out, POSITIONS, strict=True)
    assert_array_equal(tile_position(z.T, EDGES, axis=0), POSITIONS.T)
    assert_array_equal(tile_position(z[:, 0], EDGES[0]), POSITIONS[:, 0])
    assert np.asarray(tile_position(z, EDGES, gaps=[0, 1]))[2, 1] == -np.inf
    assert np.isnan(np.asarray(tile_position(z, EDGES, gaps=[1, 0]))[2, 1])


def test_a_number_and_a_half_type():
    assert tile_position(5.5, EDGES[0]).tolist() == 2.5
    position = tile_position(torch.tensor([255.0]).bfloat16(), np.linspace(-744.5, 255.5, 1001))
    assert position.dtype == torch.float32 and position == 999.5


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_kernel_finds_the_tile_among_any_number_of_edges(dtype):
    rng = np.random.default_rng(0)
    for tiles in *range(1, 40), 257:
        edges = np.sort(rng.integers(2 * tiles, size=(3, tiles + 1))).astype(dtype)  # with ties
        z = np.tile([np.nan, *np.arange(-1, 2 * tiles + 1, 0.5)], (3, 1)).T.astype(dtype)
        got, want = (tile_position(z, edges, impl=impl) for impl in ("kernel", "reference"))
        assert_array_equal(got, want)


def test_threads_may_split_an_example():
    z, edges = RNG.normal(size=(30_001, 7)), np.sort(RNG.normal(size=(7, 12)))
    for asarray in np.asarray, torch.tensor:
        got = tile_position(asarray(z), edges, impl="kernel")
        assert_array_equal(got, tile_position(z, edges, impl="reference"))


def test_derivatives_match_finite_differences():
    z = torch.tensor(RNG.uniform(-4, 11, (9, 2)), requires_grad=True)
    edges = torch.tensor(np.add(EDGES, [0, 0, 0.5, 0]), requires_grad=True)
    for arguments in (z, edges), (z, edges.detach()):
        options = {"check_forward_ad": True, "check_batched_grad": True}
        assert torch.autograd.gradcheck(tile_position, arguments, **options)
        assert torch.autograd.gradgradcheck(tile_position, arguments)


def test_traced_edges_in_jax():
    stack = jnp.stack([EDGES, 2 * EDGES])
    want = [POSITIONS, tile_position(Z, 2 * EDGES)]
    assert_array_equal(jax.jit(jax.vmap(tile_position, (None, 0)))(jnp.asarray(Z), stack), want)
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 2"), "float32")
    exported = jax.export.export(jax.jit(tile_position))(batch, EDGES)
    assert_array_equal(exported.call(Z, 2 * EDGES), want[1])
    assert_array_equal(jax.jit(lambda z, edges=stack[0]: tile_position(z, edges))(Z), POSITIONS)


@pytest.mark.slow
def test_traced_edges_in_torch():
    class Position(torch.nn.Module):
        def forward(self, z, edges):
            return tile_position(z, edges)

    z, edges = torch.tensor(Z), torch.tensor(EDGES)
    want = [POSITIONS, tile_position(Z, 2 * EDGES)]
    assert_array_equal(
        func.vmap(tile_position, (None, 0))(z, torch.stack([edges, 2 * edges])), want
    )
    shapes = {0: torch.export.Dim("batch")}, None
    program = torch.export.export(Position(), (z[:3], edges), dynamic_shapes=shapes)
    torch.export.save(program, file := io.BytesIO())
    compiled = torch.compile(tile_position, fullgraph=True, backend="aot_eager")
    for call in torch.export.load(file).module(), compiled:
        assert_array_equal([call(z, edges), call(z, 2 * edges)], want)


@pytest.mark.parametrize("row", [[0, 2, 1, 3], [0, 1, 2, np.inf], [np.nan] * 4, [-3e38, 3e38] * 2])
def test_edges_out_of_order_raise_or_give_nan(row):
    edges = np.float32([EDGES[0], row])
    for asarray in LIBRARIES[:3]:
        for impl in "auto", "reference":
            with pytest.raises(ValueError, match="must not fall, but feature 1 has"):
                tile_position(asarray(Z), asarray(edges), impl=impl)
    assert_array_equal(jax.jit(tile_position)(Z, edges), POSITIONS * [1, np.nan])


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda: tile_position(Z, EDGES[:1]), ValueError, "1 features, but the input has 2"),
        (lambda: tile_position(Z, EDGES[:, :1]), ValueError, r"shape \(d, k \+ 1\)"),
        (lambda: tile_position(Z, EDGES[None]), ValueError, r"shape \(d, k \+ 1\)"),
        (lambda: tile_position(Z, EDGES, gaps=[1]), ValueError, "gaps must have shape"),
        (lambda: tile_position(Z, torch.tensor(EDGES)), TypeError, "same kind"),
        (lambda: tile_position(jnp.asarray(Z), EDGES, impl="kernel"), RuntimeError, "has none"),
        (lambda: fit_edges(SKEWED, 0), ValueError, "tiles"),
        (lambda: fit_edges(SKEWED, coverage=99), ValueError, "coverage"),
        (lambda: fit_edges([0, 1e300], dtype="float32"), ValueError, "too large"),
        (lambda: fit_edges(pd.DataFrame({"a": [np.nan]})), ValueError, "'a' has no finite"),
        (lambda: diagnose(Z, EDGES), TypeError, "edges=layer.edges"),
        (lambda: diagnose(Z, Tiling(-3, 3, 3), edges=EDGES), ValueError, r"cover \[0, 3\]"),
    ],
)
def test_bad_calls(call, error, word):
    with pytest.raises(error, match=word):
        call()


@pytest.mark.parametrize("asarray", LIBRARIES[:3])
def test_fitted_edges_are_in_the_datas_library(asarray):
    data = asarray(Z[:3])
    edges, gaps = fit_edges(data, 3, return_gaps=True)
    assert type(edges) is type(gaps) is type(data) and edges.dtype == data.dtype
    assert gaps.tolist() == [0, 1]
    assert_array_equal(edges[:, ::3], [[-5, 5.5], [-2, 3]])


def test_edges_take_equal_steps_of_the_mix():
    """The middles of the shares, scaled, are 0, 0.4 and 1. With the uniform part, 0.34 is at 1."""
    edges = fit_edges([0, 1, 10, 10], tiles=2, coverage=1)
    assert_allclose(edges, [[0, 1 + 9 * (0.5 - 0.34) / (1 - 0.34), 10]])


def test_skewed_columns_fill_their_tiles_whatever_their_units():
    edges = fit_edges(SKEWED, 10)
    tiles = tile_position(SKEWED, edges).astype(int).clip(max=9)
    assert all(np.bincount(column).max() < 0.13 * len(tiles) for column in tiles.T)
    assert_allclose(fit_edges(SKEWED * 1e9, 10), edges * 1e9)


@pytest.mark.parametrize("zeros", [0.5, 0.9, 0.98])
def test_a_column_that_is_mostly_zero_keeps_its_tiles_for_the_rest(zeros):
    column = np.where(RNG.random(len(SKEWED)) < zeros, 0, 5 + SKEWED[:, 0])
    (edges,) = fit_edges(column, 10)
    assert edges[0] == 0 and (edges > 5).sum() >= 8 and (np.diff(edges) > 0).all()


@pytest.mark.parametrize("ones", [1, 5, 500, 999])
def test_a_flag_reaches_both_ends(ones):
    assert tile_position([[0], [1]], fit_edges(np.arange(1000) < ones)).tolist() == [[0], [20]]


def test_each_of_a_few_levels_has_a_tile_of_its_own():
    levels = RNG.choice(4, (1000, 1), p=[0.9, 0.06, 0.03, 0.01]) ** 3
    positions = tile_position([[0], [1], [8], [27]], fit_edges(levels, 10))
    assert (np.diff(positions.ravel()) > 2).all()


@pytest.mark.parametrize(
    "values",
    [
        [0],
        [5e6],
        [-1e30],
        [1e-40],
        [0.3, 0.1 + 0.2],
        [0, 5e-324],
        [1.7e9, 1.7e9 + 900],
        [0, 1e-44, 1],
    ],
)
def test_constants_and_near_constants_have_finite_slopes(values):
    column = torch.tensor(values * 50, dtype=torch.float64)[:, None]
    edges, z = fit_edges(column, dtype="float32"), column.float().requires_grad_()
    out = fta(tile_position(z, edges), Tiling.of_positions())
    (slopes,) = torch.autograd.grad((out * torch.arange(20)).sum(), z)
    assert (out.max(1).values == 1).all() and slopes.isfinite().all()


def test_diagnose_counts_against_the_edges():
    data = np.where(RNG.random(SKEWED.shape) < [0.1, 0, 0], np.nan, SKEWED)
    edges, gaps = fit_edges(data, 10, coverage=0.96, return_gaps=True)
    report = diagnose(data, edges=edges, gaps=gaps)
    assert report.advice == "The edges fit." and report.nan == 0
    assert_allclose(report.missing, np.isnan(data).mean())
    assert_allclose(report.below, (data < edges[:, 0]).mean())
    assert_allclose(report.above, (data > edges[:, -1]).mean())
    assert_allclose(sum(report.occupancy) + report.below + report.above + report.missing, 1)
    active = fta(tile_position(data, edges, gaps=gaps), Tiling.of_positions(10)) > 1e-5
    assert_allclose(report.instance_sparsity, active.sum(1).mean())
    assert "not finite" in diagnose(data, edges=edges).advice


@pytest.mark.parametrize(
    ("scale", "verdict"),
    [
        ([1, 1e4, 1], "Too narrow.*range: 1. Try adapt or fit_edges"),
        ([1, 1, 1e-9], "Too wide.*tiles: 2. Try"),
    ],
)
def test_advice_names_a_feature_that_has_left_its_edges(scale, verdict):
    data = RNG.normal(size=(500, 3))
    assert re.match(verdict, diagnose(data * scale, edges=fit_edges(data)).advice)


def test_flags_and_ties_draw_no_advice():
    data = np.c_[np.eye(500)[0], RNG.poisson(0.2, 500), np.ones(500), SKEWED[:500, 0]]
    assert diagnose(data, edges=fit_edges(data)).advice == "The edges fit."


def test_plots_show_the_inputs_own_units():
    plt.switch_backend("agg")
    z, values = plot.tiles(edges=torch.tensor(EDGES), feature=1).axes[2].lines[1].get_data()
    assert z[0] < -3 and z[-1] > 4 and values[-1] == 1
    want = fta(tile_position(z[:, None], EDGES[1:]), Tiling.of_positions(3))
    assert_array_equal(values, want[:, 2])
    for feature, label in (None, "tile"), (1, "z"):
        (axes,) = plot.histogram(Z, feature=feature, edges=EDGES, gaps=[0, 1]).axes
        assert axes.get_xlabel() == label
    assert [bar.get_height() for bar in axes.patches] == [0.25, 0.25, 0.25, 0, 0]
    assert [text.get_text() for text in axes.get_xticklabels()][1:-1] == ["-3", "-1", "0", "4"]
    plt.close("all")


@pytest.mark.parametrize(("second_edge", "incoming"), [(0.25, np.inf), (1e-25, 1)])
def test_an_input_beyond_the_edges_gives_them_no_gradient(second_edge, incoming):
    z, edges = np.float32([[-3], [3]]), np.float32([[0, second_edge, 1, 2]])
    grad, leaf = np.full_like(z, incoming), torch.tensor(edges, requires_grad=True)
    tile_position(torch.tensor(z), leaf).backward(torch.tensor(grad))
    pull = jax.jit(lambda x: jax.vjp(lambda x: tile_position(jax.numpy.asarray(z), x), x)[1](grad))
    assert not leaf.grad.any() and not pull(edges)[0].any()
