"""Compare the fused product with the oracle's tiles multiplied out in float64.

A sum of n non-zero products, in any order and with or without fused multiply-add, is within about
n·u·Σ|terms| of the truth, where u is half of the type's epsilon. The oracle's own sum errs by at
most as much, hence n·ε. Half types add three roundings: a factor, a partial sum and the result.
"""

import itertools

import ml_dtypes
import numpy as np

from .cases import Case, numpy_type
from .checks import Mismatch, Run, arrange, expected


def _sum_to(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)


def _multiply_out(
    case: Case, tiles: np.ndarray, slopes: np.ndarray, grad: np.ndarray,
    weight: np.ndarray, bias: np.ndarray | float = 0.0,
) -> list[np.ndarray]:  # fmt: skip
    """The output and the gradients of z, the weight and the bias."""
    out = tiles @ weight + bias
    if tiles.ndim == 1:
        tiles, grad = tiles[None], grad[..., None, :]
    dots = grad @ weight.mT
    dz = (dots.reshape(*dots.shape[:-1], *slopes.shape[-2:]) * slopes).sum(-1)
    dw = _sum_to(tiles.mT @ grad, case.weight)
    return [out, _sum_to(dz, case.shape), dw, _sum_to(grad, case.weight[-1:])]


def verify_product(case: Case, run: Run, *_: object) -> list[str]:
    dtype, rng = numpy_type(case.dtype), np.random.default_rng(0)
    values, slopes = expected(case, dtype)
    tiles = arrange(case, values)
    weight = rng.standard_normal(case.weight).astype(dtype)
    grad = rng.standard_normal((tiles @ weight.astype(float)).shape).astype(dtype)
    parameters = [weight, *[rng.standard_normal(case.weight[-1]).astype(dtype)] * case.bias]
    out, pulled = run(case, [case.z, *parameters], [grad])

    factors = tiles, slopes, *(x.astype(float) for x in (grad, *parameters))
    wanted = _multiply_out(case, *factors)
    sizes = _multiply_out(case, *map(abs, factors))
    counts = _multiply_out(case, *(1.0 * (x != 0) for x in factors))
    info, working = ml_dtypes.finfo(dtype), np.finfo(np.promote_types(dtype, np.float32))
    half = 1.5 * float(info.eps) if dtype.itemsize == 2 else 0
    names = "output", "gradient of z", "gradient of the weight", "gradient of the bias"
    for n, got in enumerate([out, *itertools.chain(*pulled)]):  # or as many as there are
        name, want, size, count = names[n], wanted[n], sizes[n], counts[n]
        if (got.shape, got.dtype) != (want.shape, dtype):
            message = f"got {got.dtype} {got.shape}, expected {dtype} {want.shape}"
            raise Mismatch("products", case, f"{name}: {message}")
        bound = ((count + 1) * float(working.eps) + half) * size + float(info.smallest_subnormal)
        got = got.astype(float)
        right = (abs(got - want) <= bound) | (np.isnan(got) & np.isnan(want))
        if wrong := np.flatnonzero(~right).tolist():
            found = f"got {got.flat[wrong[0]]}, expected {want.flat[wrong[0]]}"
            raise Mismatch("products", case, f"{name}: {found} at index {wrong[0]}")
    return ["products"]
