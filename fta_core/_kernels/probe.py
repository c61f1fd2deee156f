"""Trust a kernel on a device only after it has matched the reference there, on edge cases."""

import math
import warnings
from collections.abc import Callable, Hashable
from typing import TypeVar

import array_api_compat
import numpy as np

from .. import _plain
from .._table import EDGES, ETA, Table
from .._types import Array, Namespace
from ..data import to_numpy
from .gpu import geometry
from .interface import ActivationKernels, Unavailable

MOST_OUTPUTS = 1 << 22  # of a probe, unless a single example has more

Kernels = TypeVar("Kernels")

_verdicts: dict[Hashable, object] = {}
_warned: set[str] = set()


def trusted(name: str, variant: Hashable, check: Callable[[], Kernels]) -> Kernels | Unavailable:
    """The kernels that ``check`` gave at its one call for this variant, or why it raised."""
    if (name, variant) not in _verdicts:
        try:
            _verdicts[name, variant] = check()
        except Exception as error:  # compilers and drivers raise every kind
            reason = f"the {name} failed their first check: {type(error).__name__}: {error}"
            _verdicts[name, variant] = Unavailable(reason)
            if name not in _warned:
                _warned.add(name)
                warnings.warn(f"FTA runs its slower reference, as {reason}", RuntimeWarning, 2)
    return _verdicts[name, variant]  # type: ignore[return-value]


def activation(
    name: str,
    load: Callable[[], ActivationKernels],
    xp: Namespace,
    z: Array,
    grad: Array,
    table: Table,
) -> ActivationKernels | Unavailable:
    """``load()``, if it passes on arrays with the types and the device of z and ``grad``.

    The forward kernel has steps that only a long input reaches. Before the first such input, it is
    checked again on one that is long enough for all of them.
    """
    layout = table.layout
    one_pass = geometry.shortest_pass(z.itemsize, layout)
    is_long = math.prod(z.shape) * layout.k > one_pass

    def check() -> ActivationKernels:
        kernels, device = load(), array_api_compat.device(z)
        inputs, one_hot = edge_cases(table)
        x = xp.astype(xp.asarray(inputs, device=device), z.dtype)
        g = xp.astype(xp.asarray(one_hot, device=device), grad.dtype)
        outputs = _plain.forward(xp, x, table)
        compare("outputs", kernels.forward(x, table), outputs)
        compare("slopes", kernels.backward(x, g, table), _plain.backward(xp, x, g, table))
        if is_long:
            examples = geometry.STEPS * one_pass // (layout.k * layout.rows) - 1  # a ragged end
            picks = np.random.default_rng(0).integers(len(inputs), size=examples)
            picks = xp.asarray(picks, device=device)
            compare("outputs", kernels.forward(x[picks], table), outputs[picks])
        return kernels

    return trusted(name, (z.dtype, grad.dtype, layout, is_long), check)


def edge_cases(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Inputs ``(n, rows)`` around a few edges, and a gradient on one nearby tile of each."""
    rows, k = to_numpy(table.rows), table.layout.k
    eta, cases = rows[:, ETA], []
    with np.errstate(over="ignore"):
        for j in sorted({k // 2, 0, k}, key=lambda j: abs(j - k // 2)):
            edge = rows[:, EDGES + j]
            for side, tile in (-1, j), (1, j - 1):  # the tile whose ramp lies on that side
                end = edge + side * eta
                beyond = np.nextafter(end, np.full_like(end, side * np.inf))
                cases += [(x, tile) for x in (edge + side * eta / 3, edge, end, beyond)]
    cases += [(np.full_like(eta, special), 0) for special in (np.nan, np.inf, -np.inf)]
    inputs, tiles = map(np.array, zip(*cases[: max(1, MOST_OUTPUTS // rows.size)], strict=True))
    inputs[abs(inputs) < np.finfo(np.float32).tiny] = 0  # some devices flush these
    one_hot = np.tile(np.arange(k) == tiles[:, None], len(rows))
    return inputs, one_hot.astype(rows.dtype)


def compare(what: str, got: Array, want: Array, tolerance: Array = 0) -> None:
    got, want = to_numpy(got), to_numpy(want)
    if got.shape != want.shape or not np.isclose(got, want, 0, tolerance, equal_nan=True).all():
        raise ArithmeticError(f"their {what} differ from the reference's")
