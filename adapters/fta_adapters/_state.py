"""A layer's state, and every way in which it can change.

Bounds that the user gives are settings. Edges that come from data are weights: the layer tiles
each input's position among them. Each function here returns the next state, or raises a ValueError
that says why there is none. None of them writes, so a change that is refused leaves no trace.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fta_core import Closed, Missing, Ramp, Spec, Tiling, Tilings, fit_edges, tile_position
from fta_core.data import Examples

# A record that starts with this number tiles positions. One that starts with 1 is a bare `Spec`.
_ON_EDGES = np.array(2, "<f8").tobytes()


@dataclass(frozen=True, eq=False)
class State:
    """All that decides how a layer tiles its input."""

    spec: Spec
    on_edges: bool = False  # whether the spec tiles positions among edges, and not raw inputs
    spec_for_edges: Spec | None = None  # what a layer built without bounds returns to in `adapt`
    edges: np.ndarray | None = None  # (features, tiles + 1), and NaN until they are fitted
    gaps: np.ndarray | None = None  # (features,): above 0 where NaN means a missing value

    @property
    def record(self) -> bytes:
        """The settings, as checkpoints hold them. docs/formats.md has the format."""
        return (_ON_EDGES if self.on_edges else b"") + self.spec.to_bytes()

    @property
    def features(self) -> int | None:
        """The width of input that the edges or the bounds are for, if they are for only one."""
        return self.spec.features if self.edges is None else self.edges.shape[-2]

    @property
    def awaits_its_width(self) -> bool:
        return self.on_edges and self.edges is None

    @property
    def can_adapt(self) -> bool:
        return self.on_edges or self.spec_for_edges is not None

    @functools.cached_property
    def is_fitted(self) -> bool:
        return self.edges is not None and not np.isnan(self.edges).any()

    @property
    def edges_or_bounds(self) -> np.ndarray | None:
        """Where its tiles lie, in the input's units, or None if it has yet to be adapted."""
        if self.on_edges:
            return self.edges if self.is_fitted else None
        return self.spec.tilings[0].edges

    def __str__(self) -> str:
        if not self.on_edges:
            return str(self.spec)
        (t,), closed = self.spec.tilings, self.spec.closed
        kind = f"closed={closed!r}" if closed else f"eta={t.eta}, ramp={t.ramp!r}"
        return f"edges from data (tiles={t.tiles}, {kind})"


class Limits(NamedTuple):
    """What the rest of a layer has fixed, and so what no state may contradict."""

    name: str
    features: int | None  # the width of its input, if that is known
    dtype: str  # of its edges
    fixes_tiles: bool  # whether some shape depends on the number of tiles
    is_traced: bool = False  # whether compiled functions hold its settings as constants


class Fitting(NamedTuple):
    """The arguments of `adapt`."""

    coverage: float | None
    grow: bool
    missing: Missing
    refit: bool
    optimizer: object


def built(
    *,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    tiles: int | None = None,
    eta: ArrayLike | None = None,
    ramp: Ramp | None = None,
    tiling: Tilings | None = None,
    closed: Closed | None = None,
) -> State:
    """The state for a constructor's arguments: a whole tiling, bounds, or neither."""
    arguments = {"low": low, "high": high, "tiles": tiles, "eta": eta, "ramp": ramp}
    tiles = 20 if tiles is None else tiles
    if tiling is not None:
        if clash := [name for name, value in arguments.items() if value is not None]:
            raise TypeError(f"the tiling already sets {', '.join(clash)}")
        return State(_as_spec(tiling, closed))
    if low is not None and high is not None:
        return State(Spec(Tiling(low, high, tiles, eta, ramp or "paper"), closed))
    if low is not None or high is not None:
        raise TypeError("give both low and high, or neither to take edges from data")
    spec = Spec(Tiling.of_positions(tiles, eta, ramp or "continuous"), closed)
    return State(spec, on_edges=True, spec_for_edges=spec)


def assigned(state: State, limits: Limits, tiling: Tilings) -> State:
    """After ``layer.tiling = tiling``. Any edges go."""
    spec = _as_spec(tiling, state.spec.closed)
    return checked(state, limits, State(spec, spec_for_edges=state.spec_for_edges))


def without_bounds(state: State) -> State:
    """The state from which `adapt` starts: on edges, and with none yet."""
    spec = state.spec if state.on_edges else state.spec_for_edges
    if spec is None:
        raise ValueError(f"this layer was given {state}: build it without bounds to adapt")
    return State(spec, on_edges=True, spec_for_edges=state.spec_for_edges)


def adapted(state: State, limits: Limits, examples: Examples, how: Fitting) -> State:
    """With edges that follow these examples. No gap is forgotten."""
    new, earlier = without_bounds(state), state.edges_or_bounds
    features = len(examples.sample.least)
    check_width(limits, features)
    if (
        earlier is None
        or state.spec.tiles != new.spec.tiles
        or state.features not in (None, features)
    ):
        if how.grow and earlier is not None:
            raise _refusal(state, limits, new, "it can grow only with the same tiles and features")
        state, earlier = replace(state, edges=None, gaps=None), None
    edges, gaps = fit_edges(
        examples,
        new.spec.tiles,
        how.coverage,
        dtype=limits.dtype,
        return_gaps=True,
        missing=how.missing,
        edges=earlier,
        gaps=state.gaps,
        grow=how.grow,
    )
    return checked(state, limits, replace(new, edges=edges, gaps=gaps))


def loaded(
    state: State,
    limits: Limits,
    record: bytes | None,
    edges: np.ndarray | None,
    gaps: np.ndarray | None,
) -> State:
    """After a checkpoint is loaded. The layer keeps its own of whatever is None.

    A load may change the bounds, η, the ramp, the edges and the gaps. It may put edges in place of
    given bounds, or the reverse. It never changes TA into FTA or the side that TA closes, nor the
    number of tiles, tilings or features. Edges with no rows are those of a layer that awaited its
    width, and leave this one to be adapted again.
    """
    new = state if record is None else with_record(state, limits, record)
    if not new.on_edges:
        return new
    if edges is None and not state.on_edges:
        raise _refusal(state, limits, new, "the checkpoint lacks its edges")
    if edges is not None and not edges.size:
        edges, gaps = _unfitted(new.spec, state.features)
    edges = state.edges if edges is None else edges
    if edges is not None:
        if gaps is None:
            gaps = np.zeros(edges.shape[:1]) if state.gaps is None else state.gaps
        if gaps.ndim != 1 or edges.shape != (len(gaps), new.spec.tiles + 1):
            reason = f"its edges have shape {edges.shape}, and its gaps {gaps.shape}"
            raise _refusal(state, limits, new, reason)
    new = replace(new, edges=edges, gaps=gaps)
    if new.is_fitted:
        tile_position(gaps, edges, impl="reference")  # raises if the edges are out of order
    return _checked_as_saved(state, limits, new)


def with_record(state: State, limits: Limits, record: bytes) -> State:
    """With the settings of this record, and any edges as they are."""
    spec, on_edges = _from_record(record)
    new = replace(state, spec=spec, on_edges=on_edges)
    return _checked_as_saved(
        state, limits, new if on_edges else replace(new, edges=None, gaps=None)
    )


def checked(state: State, limits: Limits, new: State) -> State:
    """``new``, if the layer can take it, with edges of the layer's own width and type."""
    check_width(limits, new.features)
    if limits.is_traced and new.record != state.record:
        reason = (
            "functions that were compiled for fit, predict or tf.data would keep the old "
            "settings. Build the model again, and change that one before it runs."
        )
        raise _refusal(state, limits, new, reason)
    own, other = state.spec, new.spec
    if limits.fixes_tiles and (own.copies, own.tiles) != (other.copies, other.tiles):
        raise _refusal(state, limits, new, "the numbers of tiles differ")
    arrays = _unfitted(other, limits.features) if new.awaits_its_width else (new.edges, new.gaps)
    edges, gaps = (x if x is None else x.astype(limits.dtype) for x in arrays)
    return replace(new, edges=edges, gaps=gaps)


def check_width(limits: Limits, features: int | None) -> None:
    if None not in (features, limits.features) and features != limits.features:
        raise ValueError(
            f"{limits.name} cannot take bounds for {features} features, "
            f"as its input has {limits.features}"
        )


def _checked_as_saved(state: State, limits: Limits, new: State) -> State:
    """The weights that were saved with a layer depend on its kind and on all of its sizes."""
    if new.spec.closed != state.spec.closed:
        raise _refusal(state, limits, new, "that is another kind of activation")
    check_width(limits._replace(features=state.features), new.features)
    return checked(state, limits._replace(fixes_tiles=True), new)


def _unfitted(spec: Spec, features: int | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    if features is None:
        return None, None
    return np.full((features, spec.tiles + 1), np.nan), np.zeros(features)


@functools.lru_cache(maxsize=16)
def _from_record(record: bytes) -> tuple[Spec, bool]:
    return Spec.from_bytes(record.removeprefix(_ON_EDGES)), record.startswith(_ON_EDGES)


def _as_spec(tiling: Tilings, closed: Closed | None) -> Spec:
    if not isinstance(tiling, Spec):
        return Spec(tiling, closed)
    if tiling.closed not in (None, closed):
        raise ValueError(f"{tiling} does not suit a layer with closed={closed!r}")
    return Spec(tiling.tilings, closed)


def _refusal(state: State, limits: Limits, new: State, reason: str) -> ValueError:
    return ValueError(f"{limits.name} has {state}, and cannot take {new}: {reason}")
