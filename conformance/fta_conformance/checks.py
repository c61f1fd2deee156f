"""What "identical" means: compare one call of an implementation with the oracle."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from . import oracle
from .cases import FLOATS, Case, direction_at, numpy_type

Arrays = list[np.ndarray]
# Given a case, its inputs and some incoming gradients: the output, and each one's input gradients.
Run = Callable[[Case, Arrays, Arrays], tuple[np.ndarray, list[Arrays]]]


@dataclass
class Result:
    """How one target or function fared.

    Args:
        name: That of the target or the function.
        status: "passed", "failed" or "skipped".
        reason: Why it failed or was skipped.
        failed_check: "outputs", "slopes", "gradients" or "products".
        snippet: Code that reproduces the failure.
        checks: The number of cases that passed each check.
    """

    name: str
    status: str = "passed"
    reason: str = ""
    failed_check: str = ""
    snippet: str = ""
    checks: dict[str, int] = field(default_factory=dict)


class Mismatch(AssertionError):
    def __init__(self, check: str, case: Case, message: str, culprit: int | None = None) -> None:
        super().__init__(f"{check}: {message}")
        self.check, self.case, self.culprit = check, case, culprit


def expected(case: Case, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The oracle's values and slopes, shaped ``(*z.shape, tiles of all tilings)``."""
    z, bits = case.z.astype(float), 64 if dtype == np.float64 else 32

    def pairs(x: float, t: oracle.Settings, feature: int) -> list[tuple[float, float]]:
        if case.form == "overflow":
            return oracle.overflow(x, *t.of(feature)[:2], bits)
        slope = 1.0
        if case.edges:
            has_gap = bool(case.gaps and case.gaps[feature])
            x, slope = oracle.position(x, list(case.edges[feature]), has_gap, bits)
        if case.form == "position":
            return [(x, slope)]
        tiles = oracle.tiles(x, *t.of(feature), case.closed or t.ramp, bits)
        return [(value, own * slope) for value, own in tiles]

    size = sum({"overflow": 2, "position": 1}.get(case.form, t.tiles) for t in case.tilings)
    result = np.empty((*z.shape, size, 2))
    for index in np.ndindex(z.shape):
        feature = index[case.axis] if index else 0
        result[index] = [pair for t in case.tilings for pair in pairs(float(z[index]), t, feature)]
    values, slopes = result[..., 0], result[..., 1]
    if case.form == "tangent":
        return slopes * direction_at(np, z)[..., None], np.zeros_like(slopes)
    return values, slopes


def arrange(case: Case, tiles: np.ndarray) -> np.ndarray:
    """From the oracle's shape to the output's."""
    if not case.shape:
        return tiles
    axis = case.axis % len(case.shape)
    shape = list(case.shape)
    shape[axis] *= tiles.shape[-1]
    moved = np.moveaxis(tiles, -1, axis + 1)
    return moved.reshape(shape) if case.flatten else moved


def probes(slopes: np.ndarray) -> Arrays:
    """Incoming gradients that expose the slopes: all flat tiles, then one sloped tile per input."""
    flat, rank = slopes == 0, np.cumsum(slopes != 0, axis=-1) - 1
    uneven = 1.0 + np.arange(slopes.shape[-1]) % 7  # so that two wrong slopes do not cancel
    return [flat * uneven] + [1.0 * (~flat & (rank == n)) for n in range(rank.max(initial=-1) + 1)]


def verify(case: Case, run: Run, default_float: str, flushes: bool) -> list[str]:
    """The checks that the case passed; raises `Mismatch` at the first that it does not."""
    dtype = numpy_type(case.dtype if case.dtype in FLOATS else default_float)
    working = np.finfo(np.float64 if dtype == np.float64 else np.float32)
    values, slopes = expected(case, dtype)
    z = case.z.astype(float)
    exempt = flushes & (z != 0) & (abs(z) < working.tiny)
    exempt |= (case.form == "sparse") & np.isnan(z)  # which fills only its own window

    noise = np.random.default_rng(0).standard_normal(slopes.shape).astype(dtype).astype(float)
    poison = np.resize([np.nan, np.inf, -np.inf], slopes.shape)
    grads = [*probes(slopes), noise, np.where(slopes == 0, poison, noise)]
    grads = grads if case.differentiated and case.dtype in FLOATS and case.form != "sparse" else []
    out, pulled = run(case, [case.z], [arrange(case, g).astype(dtype) for g in grads])

    def compare(
        check: str,
        got: np.ndarray,
        want: np.ndarray,
        owner: np.ndarray,
        bound: float | np.ndarray = 0,
    ) -> None:
        """``got`` must lie between the roundings of ``want`` ± ``bound``."""
        if (got.shape, got.dtype) != (want.shape, dtype):
            message = f"got {got.dtype} {got.shape}, expected {dtype} {want.shape}"
            raise Mismatch(check, case, message)
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = ((want + s * bound).astype(working.dtype).astype(dtype) for s in (-1, 1))
            right = ((low <= got) & (got <= high)) | (np.isnan(got) & np.isnan(want))
        right |= flushes & (got == 0) & (abs(want) < working.tiny)
        if wrong := np.flatnonzero(~right & ~exempt.ravel()[owner]).tolist():
            at, culprit = wrong[0], int(owner.flat[wrong[0]])
            found = f"got {float(got.flat[at])!r}, expected {float(want.flat[at])!r}"
            where = f"z = {float(z.flat[culprit])!r}, index {at} ({len(wrong)} wrong in all)"
            raise Mismatch(check, case, f"{found} for {where}", culprit)

    inputs = np.arange(z.size).reshape(z.shape)
    owners = arrange(case, np.broadcast_to(inputs[..., None], values.shape))
    compare("outputs", out, arrange(case, values), owners)
    for n, (grad, (got,)) in enumerate(zip(grads, pulled, strict=False)):
        terms = slopes * np.where(slopes == 0, 0, grad).astype(np.longdouble)
        count = np.count_nonzero(terms, axis=-1)
        if n < len(grads) - 2:
            compare("slopes", got, terms.sum(-1).astype(float), inputs)
            continue
        bound = count * float(working.eps) * abs(terms).sum(-1).astype(float)
        total = terms.sum(-1).astype(float)
        if case.tilings[0].ramp == "paper":  # two terms leave no choice of order
            bound = np.where(count <= 2, 0, bound)
            total = np.where(count <= 2, terms.astype(float).sum(-1), total)
        bound += flushes * np.where(abs(terms) < working.tiny, abs(terms), 0).sum(-1).astype(float)
        compare("gradients", got, total, inputs, bound)
    return ["outputs", "slopes", "gradients"] if pulled else ["outputs"]
