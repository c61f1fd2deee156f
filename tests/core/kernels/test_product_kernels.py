"""Each way through the fused product's kernels, on sizes and inputs drawn at random."""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from fta_core import Spec, Tiling, fta, fta_linear, fta_matmul_vjp
from fta_core._diagnosis.census import census
from fta_core._kernels.cpu.language import memory
from fta_core._kernels.cpu.runtime import jit


def draw(seed):
    """Sizes on both sides of every block and panel, with inputs on edges, and perhaps a NaN."""
    rng = np.random.default_rng(seed)
    batch = rng.choice([1, 5, 33, 200, 700])
    d, k = rng.choice([1, 7, 16, 37]), int(rng.choice([1, 2, 3, 4, 9, 20, 300]))
    outputs = rng.choice([1, 3, 8, 10, 17, 40, 64, 100, 290])
    if seed >= 60:  # the narrow kernels
        d, outputs = rng.choice([3, 37, 70, 300]), 1 + seed // 4 % 4
    low = rng.uniform(-2, -1, d) if rng.random() < 0.3 else -1
    eta = rng.choice([0, 0.4, 1, 1, 1, 3.5]) * 2 / k
    tiling = Tiling(low, 1, k, eta, ["paper", "continuous"][seed % 2])
    z = rng.normal(size=(batch, d))
    on_edges = np.broadcast_to(tiling.edges, (d, k + 1))[
        range(d), rng.integers(k + 1, size=z.shape)
    ]
    z = np.where(rng.random(z.shape) < 0.1, on_edges, z)
    z[rng.integers(batch), rng.integers(d)] = rng.choice([0, np.inf, -np.inf, np.nan])
    arrays = z, rng.normal(size=(d * k, outputs)), rng.normal(size=(batch, outputs))
    return tiling, *(x.astype("float64" if seed % 4 == 3 else "float32") for x in arrays)


@pytest.mark.parametrize("seed", range(76))
def test_the_kernels_match_the_dense_product_on_any_number_of_threads(seed):
    tiling, z, weight, grad = draw(seed)

    def results(impl, z, weight, grad):
        out = fta_linear(z, weight, weight[0], tiling, impl)
        return out, *fta_matmul_vjp(z, weight, grad, tiling, impl)

    before, runs = torch.get_num_threads(), []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        runs.append(results("kernel", *map(torch.tensor, (z, weight, grad))))
    torch.set_num_threads(before)
    for one, several, want in zip(*runs, results("reference", z, weight, grad), strict=True):
        assert_array_equal(one, several)
        size = np.nanmax(abs(want), initial=1) * (len(z) + len(weight.T) + len(weight))
        assert_allclose(one, want, rtol=0, atol=np.finfo(z.dtype).eps * size)


@pytest.mark.parametrize("seed", range(12))
def test_the_census_matches_the_reference(seed):
    tiling, z, *_ = draw(seed)
    table = Spec(tiling).table(z.dtype.name)
    got, want = (census(z, table, impl) for impl in ("kernel", "reference"))
    assert got.pop("lowest").min() == want.pop("lowest").min()
    for name in want:
        assert_array_equal(got[name], want[name])


@pytest.mark.parametrize(("batch", "outputs"), [(2, 40), (400, 40), (2, 1), (2, 3)])
def test_what_is_not_finite_reaches_no_input_without_a_slope(batch, outputs):
    z, tiling = np.tile([0.55, 9], (batch, 20)), Tiling(0, 1, 10)
    weight, grad = np.ones((400, outputs)), np.ones((batch, outputs))
    weight[5], grad[0] = np.inf, np.nan  # the tile that holds 0.55 is flat there
    dz = fta_matmul_vjp(z, weight, grad, tiling, "kernel")[0]
    assert np.isnan(dz[0, 0]) and not dz[1:].any() and not dz[:, 1::2].any()


@pytest.mark.parametrize("outputs", [1, 3])
def test_an_ensemble_with_few_outputs(outputs):
    rng, tiling = np.random.default_rng(0), Tiling(-1, 1, 5)
    shapes = (3, 9, 37), (3, 185, outputs), (3, 9, outputs), outputs
    z, weight, grad, bias = (rng.normal(size=shape) for shape in shapes)
    got, want = (
        [fta_linear(z, weight, bias, tiling, impl), *fta_matmul_vjp(z, weight, grad, tiling, impl)]
        for impl in ("kernel", "reference")
    )
    for pair in zip(got, want, strict=True):
        assert_allclose(*pair, atol=1e-13)


@pytest.mark.slow
def test_a_new_number_of_outputs_above_four_compiles_nothing():
    def run(outputs):
        for batch in 1, 999:
            z, weight = np.zeros((batch, 2)), np.ones((40, outputs))
            fta_matmul_vjp(z, weight, fta_linear(z, weight, None, Tiling(0, 1)), Tiling(0, 1))

    run(100)
    before = jit.compiled.cache_info().misses
    for outputs in range(5, 140):
        run(outputs)
    assert jit.compiled.cache_info().misses == before


def test_planes_have_second_derivatives():
    z, tiling = torch.randn(2, 2, 9, dtype=torch.float64, requires_grad=True), Tiling(-1, 1, 3)
    assert fta(z, tiling, axis=1).grad_fn.call.axis == 1
    assert torch.autograd.gradcheck(lambda z: fta(z, tiling, 1), z, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(lambda z: fta(z, tiling, 1), z)


@pytest.mark.slow
@pytest.mark.skipif("+avx2" not in memory.FEATURES, reason="needs AVX2")
def test_with_avx2_alone(python):
    code = f"""
        import sys; sys.path.append({str(Path(__file__).parent)!r})
        import test_product_kernels as tests
        assert tests.memory.VECTOR == 32
        for seed in range(0, 76, 3):
            tests.test_the_kernels_match_the_dense_product_on_any_number_of_threads(seed)
    """
    python(code, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")
