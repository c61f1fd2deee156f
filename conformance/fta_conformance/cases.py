"""The inputs on which implementations go wrong."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import ml_dtypes
import numpy as np

from . import oracle
from .oracle import Settings

Closed = Literal["both", "left"] | None
Form = Literal[
    "tiles",  # `fta` or `ta`, or the product
    "sparse",  # `fta_sparse`
    "overflow",
    "position",  # `tile_position`
    "learned",  # that, with the gradient of its edges
    "rows",  # the product, with a sparse gradient for its weight
    "tangent",  # the slopes times a direction in place of the values, alone or in the product
    "census",  # the counts that `diagnose` reports
]

FLOATS = "float32", "float64", "float16", "bfloat16"
LAYOUTS = "strided", "transposed", "flipped", "offset", "read-only"


def numpy_type(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


@dataclass(frozen=True)
class Case:
    """One call. ``closed`` selects TA; ``layout`` is how the arrays lie in memory."""

    tilings: tuple[Settings, ...]
    values: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"
    closed: Closed = None
    axis: int = -1
    flatten: bool = True
    layout: str = "contiguous"
    weight: tuple[int, ...] = ()  # if given, the call is the fused product with such a weight
    bias: bool = False  # of that product
    form: Form = "tiles"
    edges: tuple[tuple[float, ...], ...] = ()  # if given, the tilings tile positions among these
    gaps: tuple[int, ...] = ()
    differentiated: bool = True  # some backends take another path if no gradient is wanted

    @property
    def z(self) -> np.ndarray:
        return np.array(self.values).astype(numpy_type(self.dtype)).reshape(self.shape)

    @property
    def per_feature(self) -> bool:
        return bool(self.edges) or any(isinstance(x, tuple) for t in self.tilings for x in t)

    @property
    def basic(self) -> bool:
        """Whether any FTA function takes this call: one plain tiling, on a plain matrix."""
        usual = Case(self.tilings[:1], self.values, self.shape, self.dtype)
        return self == usual and len(self.shape) == 2 and all(self.shape) and not self.per_feature

    def made_basic(self, ramp: str) -> "Case":
        tiling = self.tilings[0]._replace(ramp=ramp)
        return Case((tiling,), self.values, (1, len(self.values)), self.dtype)


def critical(t: Settings, dtype: str, feature: int = 0) -> list[float]:
    """Every edge and edge ± η with both neighbours, the tiles' insides, and the special values."""
    low, high, k, eta = t.of(feature)
    bits, kind = 64 if dtype == "float64" else 32, numpy_type(dtype)
    edges = oracle.edges(low, high, k, bits)
    if k > 64:  # the oracle is slow: take the ends, the middle and a spread
        edges = [edges[j] for j in sorted({1, k // 2, k - 1, k, *range(0, k, k // 7)})]
    offsets = 0, -oracle.rounded(eta, bits), oracle.rounded(eta, bits)
    info = ml_dtypes.finfo(kind)
    with np.errstate(over="ignore"):
        marks = np.array([e + offset for e in edges for offset in offsets]).astype(kind)
        near = [np.nextafter(marks, kind.type(side)) for side in (-np.inf, np.inf)]
        inside = (np.array(edges) + 0.3 * (high - low) / k).astype(kind)
    special = [-0.0, math.nan] + [
        s * float(x) for s in (1, -1) for x in (info.tiny, info.max, "inf")
    ]
    return sorted(set(np.concatenate([marks, *near, inside]).astype(float).tolist())) + special


def on_edges(t: Settings, dtype: str = "float32", closed: Closed = None) -> Case:
    values = critical(t, dtype)
    return Case((t,), tuple(values), (1, len(values)), dtype, closed)


def shaped(
    tilings: tuple[Settings, ...], shape: tuple[int, ...], dtype: str, **options: Any
) -> Case:
    """Critical values of each feature's own tilings, drawn to fill a shape."""
    rng, axis = np.random.default_rng(0), options.get("axis", -1)
    pool = functools.cache(lambda f: [z for t in tilings for z in critical(t, dtype, f)])
    own = Case(tilings, (), ()).per_feature
    values = [float(rng.choice(pool(index[axis] if own else 0))) for index in np.ndindex(shape)]
    return Case(tilings, tuple(values), shape, dtype, **options)


def among(edges: np.ndarray, shape: tuple[int, ...], dtype: str, **options: Any) -> Case:
    """Inputs on each feature's edges, next to them, between them and beyond them."""
    kind, (d, k) = numpy_type(dtype), (len(edges), edges.shape[1] - 1)
    edges = edges.astype(np.promote_types(kind, np.float32))
    marks = edges.astype(kind)
    near = [np.nextafter(marks, kind.type(side)) for side in (-np.inf, np.inf)]
    between = edges[:, :-1] + np.diff(edges) * np.random.default_rng(0).random((d, k))
    largest = float(ml_dtypes.finfo(kind).max)
    special = np.tile([math.nan, math.inf, -math.inf, largest, -largest], (d, 1))
    pool = np.hstack([x.astype(kind).astype(float) for x in (special, between, marks, *near)])
    pool[abs(pool) < 2.0**-126] = 0  # some backends flush these
    axis = options.get("axis", -1)
    others = np.delete(shape, axis)
    places = np.arange(math.prod(others))  # the whole pool in turn, or else a spread of it
    places = places if len(places) >= pool.shape[1] else places**2
    z = np.moveaxis(pool[:, places % pool.shape[1]].reshape(d, *others), 0, axis)
    tiling, rows = Settings(0, k, k, ramp="continuous"), tuple(map(tuple, edges.tolist()))
    return Case((tiling,), tuple(z.ravel().tolist()), shape, dtype, edges=rows, **options)


# Ties inside and at both ends, a long tail, and tiles a few steps of float32 wide.
UNEVEN = np.array(
    [
        [0, 1, 1, 10, 11.3, 3e4],
        [-2, -2, -0.3, 0.1, 7, 7],
        [1000, 1000.001, 1000.0015, 1001, 1003, 1004],
    ]
)
USUAL = Settings(-1, 1, 20)
SMOOTH = Settings(-1, 1, 20, ramp="continuous")
TILINGS = (
    Settings(-20, 20, 20),  # the paper's, whose ramp reaches −1
    Settings(-1, 1, 49),  # where arange miscounts
    Settings(0, 1, 4, 0.1),
    Settings(0, 1, 1),
    Settings(-0.3, 0.7, 3, 0.0),
    Settings(-2, 5, 7, 2.5),
    Settings(0, 1, 10, 50.0),  # every tile is active
    Settings(0.1, 1.1, 30, 0.05 * (1 - 1e-7)),  # 2η/δ just under 3: rounding admits a fifth tile
    Settings(1e6, 1e6 + 4, 40),  # in float32, tiles one or two steps wide
    Settings(-1e-20, 3e-20, 6),
    Settings(-3e38, 3e38, 12),  # distances overflow float32
    Settings(-3, 3, 256, 0.04),
)
WIDE = Settings(-2, 5, 70, 2.5)  # an input activates more tiles than a vector holds
OWN = Settings((-1, 0, -20), (1, 0.3, 7), 20, (0.1, 0.0, 3.0))  # per feature
SEVERAL = USUAL, Settings(-0.95, 3, 20, 0.01)
WORKED = (
    Case((Settings(0, 1, 4, 0.1),), (0.3,), (1, 1)),
    Case((Settings(0, 1, 4),), (0.3, -0.125), (1, 2)),
    Case((Settings(0, 1, 4, ramp="continuous"),), (0.3,), (1, 1)),
    Case((Settings(0, 1, 4),), (0.3, 0.25), (1, 2), closed="both"),
    Case((Settings(0, 1, 4),), (0.25,), (1, 1), closed="left"),
)


def essential() -> list[Case]:
    """One case per code path, for targets that take seconds to compile each."""
    return [
        on_edges(USUAL),
        on_edges(SMOOTH),
        on_edges(USUAL, closed="left"),
        on_edges(Settings(-1, 1, 49, 0.07, "continuous"), "float64"),
        on_edges(USUAL, "bfloat16"),
        shaped((SMOOTH,), (2, 3, 5), "float16", axis=1, layout="transposed"),
        shaped((OWN, USUAL), (9, 3), "float32"),
        product((USUAL,), (40, 5), 4),
        product((SMOOTH,), (9, 5), 70, bias=True),
        product((SMOOTH,), (9, 5), 4, form="tangent"),
        among(UNEVEN, (28, 3), "float32", form="position", gaps=(0, 1, 0)),
        among(UNEVEN, (28, 3), "float32", gaps=(1, 0, 0)),
    ]


@functools.cache
def fixed() -> list[Case]:
    """Every case that is not drawn by Hypothesis."""
    cases = [*WORKED, *essential()]
    for t, ramp, dtype in itertools.product(TILINGS, ("paper", "continuous"), FLOATS[:2]):
        cases.append(on_edges(t._replace(ramp=ramp), dtype))
    cases += [on_edges(t, dtype) for t in (USUAL, SMOOTH, TILINGS[0]) for dtype in FLOATS[1:]]
    cases += [on_edges(USUAL, dtype, closed) for dtype in FLOATS for closed in ("both", "left")]
    cases += [on_edges(t, closed="left") for t in TILINGS[1:4]]
    cases.append(Case((Settings(0, 1, 65_536),), (0.0, 0.3, 0.99999), (1, 3)))
    cases += [Case((TILINGS[0],), (0, 1, 1), (1, 3), dtype) for dtype in ("int32", "uint8", "bool")]
    for shape in (), (1,), (7,), (0, 3), (3, 0), (2, 1, 3, 5), (37, 29):
        cases.append(shaped((USUAL,), shape, "float32"))
    for axis, flatten in (0, True), (-2, True), (1, False), (-1, False):
        cases.append(shaped((SMOOTH,), (2, 3, 5), "float32", axis=axis, flatten=flatten))
    for t, dtype in (USUAL, "bfloat16"), (TILINGS[4], "float32"):  # many GPU blocks, many steps
        cases.append(shaped((t,), (67, 61), dtype))
    grid = shaped((USUAL,), (5, 7), "float32")
    cases += [replace(grid, layout=layout) for layout in LAYOUTS]
    for dtype, tilings in itertools.product(FLOATS[::2], ((OWN,), SEVERAL, (OWN, SEVERAL[0]))):
        cases.append(shaped(tilings, (150, 3), dtype))
    cases.append(shaped(SEVERAL, (2, 3, 5), "float32", axis=1, flatten=False))
    cases.append(shaped((OWN._replace(ramp="continuous"),), (2, 3, 50), "float64", axis=1))
    cases.append(shaped((OWN, SEVERAL[0]), (40, 3), "float32", closed="left"))
    for tilings, dtype in ((SMOOTH,), "float32"), ((OWN, USUAL), "bfloat16"), ((OWN,), "float64"):
        cases += [shaped(tilings, (2, 25, 3), dtype, form=form) for form in ("sparse", "overflow")]
    cases.append(shaped((OWN,), (2, 3, 25), "float32", axis=1, flatten=False, form="overflow"))
    for tilings, closed in ((SMOOTH,), None), ((OWN,), None), ((USUAL,), "left"):  # whole planes
        cases.append(shaped(tilings, (2, 3, 3, 7), "float32", axis=1, closed=closed))
    cases.append(shaped((USUAL,), (5, 7), "float32", differentiated=False))
    for t, dtype in (USUAL, "float32"), (SMOOTH, "float64"), (OWN, "float32"), (WIDE, "float32"):
        cases.append(shaped((t,), (90, 3), dtype, form="census"))
    return cases + products() + tangents() + positions()


def tangents() -> list[Case]:
    """The mode that serves higher derivatives, through every kernel that has it."""
    alone = [
        *(on_edges(t, dtype) for t in (USUAL, SMOOTH, *TILINGS[4:8]) for dtype in FLOATS[:2]),
        *(shaped((t,), (9, 3), dtype) for t in (OWN, WIDE) for dtype in FLOATS[::3]),
    ]
    matrices = [case for case in products() if len(case.shape) == len(case.weight) == 2]
    plain = [case for case in matrices if len(case.tilings) == 1 and case.form == "tiles"]
    return [replace(case, form="tangent", bias=False) for case in alone + plain]


def direction_at(xp: Any, z: Any) -> Any:
    """That of the tangents. Its products are exact, and autodiff finds that it is flat in z."""
    ones = xp.ones_like(z)
    return xp.where(z > math.inf, z, xp.where(z > 0, 2 * ones, -ones))


def positions() -> list[Case]:
    """`tile_position` alone, with the gradient of its edges, and in a layer that has edges."""
    rng, alone = np.random.default_rng(0), {"form": "position"}
    drawn = [
        np.sort(rng.lognormal(size=(d, k + 1))) for d, k in ((1, 1), (19, 2), (2, 16), (5, 70))
    ]
    return [
        *(among(edges, (73, len(edges)), "float32", **alone) for edges in drawn),
        among(UNEVEN, (28, 3), "float64", layout="transposed", **alone),
        among(UNEVEN, (4, 3, 7), "float32", axis=1, gaps=(1, 0, 1), **alone),
        among(UNEVEN, (3,), "float32", **alone),
        among(UNEVEN, (0, 3), "float32", **alone),
        among(UNEVEN, (28, 3), "float32", form="learned"),
        among(UNEVEN, (4, 3, 7), "float64", form="learned", axis=1, gaps=(0, 0, 1)),
        among(UNEVEN, (28, 3), "float64"),
        among(UNEVEN, (4, 3, 7), "bfloat16", axis=1),
        among(UNEVEN, (28, 3), "float32", closed="left"),
        among(UNEVEN, (28, 3), "float32", gaps=(0, 0, 1), differentiated=False),
    ]


def product(
    tilings: tuple[Settings, ...], shape: tuple[int, ...], outputs: int, dtype: str = "float32",
    ensemble: tuple[int, ...] = (), **options: Any,
) -> Case:  # fmt: skip
    """Critical values, with a single NaN, since each one hides a row and a feature."""
    case = shaped(tilings, shape, dtype, **options)
    values = [math.inf if math.isnan(z) else z for z in case.values]
    values = [0.0 if abs(z) < 2.0**-126 else z for z in values]  # some backends flush these
    values[:3] = [math.nan, math.inf, -math.inf] if len(values) > 20 else values[:3]
    rows = shape[-1] * sum(t.tiles for t in tilings)
    return replace(case, values=tuple(values), weight=(*ensemble, rows, outputs))


def products() -> list[Case]:
    """Narrow and wide heads, windows of every kind, and ensembles."""
    return [
        product((SMOOTH,), (40, 5), 3),
        product((USUAL,), (9, 37), 2),
        product((USUAL,), (3, 300), 6),
        product((USUAL,), (9, 37), 1, bias=True),
        product((TILINGS[5],), (2, 3, 19), 1, "float64", ensemble=(2,)),
        product((USUAL,), (9, 5), 70, form="rows"),
        product((OWN, SEVERAL[0]), (2, 3), 4, "float64", form="rows"),
        product((USUAL,), (40, 5), 70, layout="transposed"),
        product((TILINGS[2]._replace(ramp="continuous"),), (40, 5), 64, "float64"),
        product((TILINGS[5],), (40, 5), 4),
        product((TILINGS[7],), (40, 5), 64),
        product((TILINGS[11],), (9, 13), 64),
        product((USUAL,), (40, 5), 6, "float16"),
        product((USUAL,), (40, 5), 4, "bfloat16"),
        product((USUAL,), (2, 9, 5), 6, "bfloat16", bias=True),
        product((USUAL,), (2, 9, 5), 4, "bfloat16", ensemble=(2,)),
        product((USUAL,), (40, 5), 4, bias=True),
        product((USUAL,), (0, 5), 4, bias=True),
        product((USUAL,), (3, 9, 5), 6, ensemble=(3,), bias=True),
        product((USUAL,), (5,), 4),
        product((USUAL,), (0, 5), 6),
        product((USUAL,), (2, 3, 5), 4, layout="strided"),
        product((OWN,), (40, 3), 4),
        product((OWN, SEVERAL[0]), (40, 3), 70),
        product((USUAL,), (3, 9, 5), 4, ensemble=(3,)),
        product((USUAL,), (2, 1, 9, 5), 70, ensemble=(3,)),
        product((USUAL,), (2, 9, 5), 4, ensemble=(1,)),
        product((USUAL,), (5,), 4, ensemble=(2,)),
    ]
