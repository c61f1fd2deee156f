"""The settings of a tiling, and their validation."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

import numbers
import reprlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._fitting.bounds import check_coverage, fit_range
from ._types import Ramp
from .data import Data, Examples
from .data._sample import Sample

PerFeature = float | tuple[float, ...]

MAX_TILES = 65_536
MAX_TABLE = 2**24  # tiles in all, over the features that have their own bounds and over tilings
RAMPS: tuple[Ramp, ...] = "paper", "continuous"


@dataclass(frozen=True, init=False, repr=False)
class Tiling:
    """``[low, high]`` cut into k tiles of width δ, each with a ramp of width η on both sides.

    A tiling is frozen and hashable. To change one, use `dataclasses.replace`, which keeps the old
    η unless you pass ``eta=None`` again.

    Args:
        low: The start of the range. A sequence of d numbers gives each feature its own.
        high: The end of the range, or one per feature.
        tiles: The number of tiles k, from 1 to 65,536.
        eta: The ramp's width η ≥ 0, or one per feature. None means δ.
        ramp: What a tile gives for an input at a distance x from it. ``"paper"`` gives ``1 − x`` up
            to η, and then jumps to 0. ``"continuous"`` gives ``1 − x/η``, which has no jump.

    Example:
        >>> from fta_core import Tiling
        >>> tiling = Tiling(0, 1, tiles=4)
        >>> tiling.delta, tiling.eta, tiling.max_active
        (0.25, 0.25, 4)
        >>> tiling.edges
        array([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """

    low: PerFeature
    high: PerFeature
    tiles: int
    eta: PerFeature
    ramp: Ramp

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        tiles: int = 20,
        eta: ArrayLike | None = None,
        ramp: Ramp = "paper",
    ) -> None:
        if isinstance(tiles, bool) or not isinstance(tiles, numbers.Integral):
            raise TypeError(f"tiles must be an integer from 1 to {MAX_TILES:,}, got {tiles!r}")
        if not 1 <= tiles <= MAX_TILES:
            raise ValueError(f"tiles must be an integer from 1 to {MAX_TILES:,}, got {tiles}")
        if ramp not in RAMPS:
            raise ValueError(f"ramp must be 'paper' or 'continuous', got {ramp!r}")
        given = {"low": low, "high": high} | ({} if eta is None else {"eta": eta})
        lo, hi, *rest = _broadcast({name: _finite(name, x) for name, x in given.items()})
        check_table_size(lo.size, 1, tiles)
        if np.any(lo >= hi):
            raise ValueError(f"low must be below high, got low={_short(lo)} and high={_short(hi)}")
        with np.errstate(over="ignore"):
            width = rest[0] if rest else (hi - lo) / tiles
        if np.any(width < 0):
            raise ValueError(f"eta must not be negative, got {_short(width)}")

        settings = dict(
            low=_plain(lo), high=_plain(hi), tiles=int(tiles), eta=_plain(width), ramp=ramp
        )
        text = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in settings.items())
        counts = tiles, RAMPS.index(ramp), lo.size * lo.ndim
        self._packed: bytes  # this tiling's part of `Spec.to_bytes`
        self._text: str
        packed = np.hstack([counts, lo, hi, width]).astype("<f8").tobytes()
        vars(self).update(settings, _packed=packed, _text=f"Tiling({text})")
        self._rounded(np.float64)

    @classmethod
    def from_data(
        cls,
        z: Data,
        tiles: int = 20,
        coverage: float = 0.99,
        per_feature: bool = False,
        ramp: Ramp = "continuous",
        axis: int = -1,
        dtype: DTypeLike = "float32",
        steps: int | None = None,
    ) -> Tiling:
        """The tiling whose range holds most of the data, with equal tiles and η = δ.

        Args:
            z: ``(…, d)``. An array, a DataFrame, or an iterable of batches of either. NaN and
                inf are left out.
            tiles: The number of tiles k.
            coverage: The central share of the data that the range holds.
            per_feature: Whether each of the d features gets its own range.
            ramp: As in `Tiling`. The continuous one gives the same outputs in any units.
            axis: The axis that holds the d features.
            dtype: The narrowest type that inputs will have. The tiles are wide enough for it.
            steps: How many batches to read. Data that repeats for ever needs it.

        Example:
            >>> import numpy as np
            >>> from fta_core import Tiling
            >>> Tiling.from_data(np.arange(101), tiles=8, coverage=0.5)
            Tiling(low=25.0, high=75.0, tiles=8, eta=6.25, ramp='continuous')
        """
        cls(0, 1, tiles, ramp=ramp)  # check the settings before the data is read
        check_coverage(coverage)
        # When the features share their bounds, a vector gives the same either way it is read.
        sample, data = Sample(), Examples(z, axis, steps, features=None if per_feature else 1)
        for rows in data:
            sample.add(rows if per_feature else rows.reshape(-1, 1))
        names = data.names if per_feature else ["z"]
        columns = (sample.column(i, names) for i in range(len(sample.least)))
        low, high = np.transpose([fit_range(*column, tiles, coverage, dtype) for column in columns])
        if per_feature:
            return cls(low, high, tiles, ramp=ramp)
        return cls(low[0], high[0], tiles, ramp=ramp)

    @classmethod
    def of_positions(
        cls, tiles: int = 20, eta: ArrayLike | None = None, ramp: Ramp = "continuous"
    ) -> Tiling:
        """The tiling of [0, k], which is the range of what `tile_position` gives.

        Args:
            tiles: The number of tiles k.
            eta: The ramp's width, measured in tiles. None means 1.
            ramp: As in `Tiling`.

        Example:
            >>> from fta_core import Tiling
            >>> Tiling.of_positions(4)
            Tiling(low=0.0, high=4.0, tiles=4, eta=1.0, ramp='continuous')
        """
        return cls(0, tiles, tiles, eta, ramp)

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Tiling, (self.low, self.high, self.tiles, self.eta, self.ramp)

    @property
    def features(self) -> int | None:
        """The number of features if each has its own bounds, and otherwise None."""
        return len(self.low) if isinstance(self.low, tuple) else None

    @property
    def delta(self) -> PerFeature:
        """The width δ of a tile."""
        return _plain(np.subtract(self.high, self.low) / self.tiles)

    @property
    def edges(self) -> NDArray[np.float64]:
        """The k + 1 edges; shaped ``(features, k + 1)`` if each feature has its own."""
        low, high = np.array(self.low)[..., None], np.array(self.high)[..., None]
        j = np.arange(self.tiles + 1)
        edges = (low * (self.tiles - j) + high * j) / self.tiles
        edges[..., :1], edges[..., -1:] = low, high
        return edges

    @property
    def max_active(self) -> int:
        """The most tiles that one input can activate: ⌊2η/δ⌋ + 2, allowing for rounding."""
        try:
            dtype = self._rounded("float32")[0].dtype.name
        except ValueError:
            dtype = "float64"
        with np.errstate(over="ignore"):
            reach = np.max(2 * (self._slack(dtype) + self.eta) / self.delta)
        return int(min(self.tiles, reach + 2))

    def of_feature(self, feature: int) -> Tiling:
        """The tiling of one ``feature``, counted from 0."""
        if self.features is None:
            return self
        low, high, eta = np.array([self.low, self.high, self.eta])[:, feature]
        return Tiling(low, high, self.tiles, eta, self.ramp)

    def _slack(self, dtype: str) -> NDArray[np.float64]:
        """A bound on how far rounding moves an input against the edges, or inf."""
        info = np.finfo(np.dtype(dtype))
        eps, tiny, largest = float(info.eps), float(info.tiny), float(info.max)
        size = np.maximum(np.abs(self.low), np.abs(self.high)) + self.eta
        safe = (size < largest / 4) & np.greater(self.delta, tiny / eps)
        return np.where(safe, 16 * eps * size, np.inf)

    def _rounded(self, dtype: DTypeLike) -> tuple[NDArray, NDArray, NDArray]:
        """The edges, η and 1/η in a working type, or an error if they do not fit it."""
        name = np.dtype(dtype).name
        with np.errstate(all="ignore"):
            edges, eta = self.edges.astype(dtype), np.array(self.eta).astype(dtype)
            inverse = np.where(eta > 0, 1 / eta, 0) if self.ramp == "continuous" else eta * 0
        if not np.all(np.isfinite(edges)):
            raise ValueError(f"low and high give edges that overflow in {name}: {self}")
        if not np.all(edges[..., :-1] < edges[..., 1:]):
            raise ValueError(f"low, high and tiles give edges that collide in {name}: {self}")
        if not np.all(np.isfinite(eta) & np.isfinite(inverse)):
            raise ValueError(f"eta or 1/eta overflows in {name}: {self}")
        return edges, eta, inverse


def check_table_size(features: int, tilings: int, tiles: int) -> None:
    if features * tilings * tiles > MAX_TABLE:
        raise ValueError(
            f"a table holds at most {MAX_TABLE:,} tiles, but features × tilings × tiles is "
            f"{features:,} × {tilings:,} × {tiles:,}"
        )


def _short(array: NDArray) -> str:
    return reprlib.repr(array.tolist())


def _is_learned(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(_is_learned(x) for x in value if not isinstance(x, float))
    return any(getattr(value, flag, False) for flag in ("requires_grad", "trainable"))


def _finite(name: str, value: ArrayLike) -> NDArray[np.float64]:
    instead = "For a range that varies, rescale the input, or pass edges to tile_position."
    if name == "eta":
        instead = "For several values of eta, make a Tiling for each."
    if _is_learned(value):
        raise TypeError(
            f"{name} expects a gradient, but a tiling is constant. {instead} To take today's "
            "value, pass a detached copy."
        )
    try:
        array = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
    except (TypeError, RuntimeError) as error:  # each framework has its own kind
        raise TypeError(
            f"{name} has no value yet, as when it is traced, but a tiling is constant. {instead}"
        ) from error
    if array.dtype.kind not in "iuf" or array.ndim > 1 or array.size == 0:
        raise TypeError(
            f"{name} must be a real number, or one per feature, got {reprlib.repr(value)}"
        )
    if not np.all(np.isfinite(array)):
        raise ValueError(f"{name} must be finite, got {_short(array)}")
    return array.astype(np.float64)


def _broadcast(arrays: dict[str, NDArray[np.float64]]) -> tuple[NDArray[np.float64], ...]:
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"per-feature settings must have one length, got {lengths}")
    return np.broadcast_arrays(*arrays.values())


def _plain(array: NDArray) -> PerFeature:
    return tuple(array.tolist()) if array.ndim else float(array)
