"""Turn a diagnosis into a sentence. The first fault found is the one that is named."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._edges import fit_edges
from .._fitting.bounds import fit_range
from .._spec import Spec
from ..data._sample import Sample
from .report import Report, percent

OUTSIDE = 0.05  # the share of inputs out of range that draws advice
CROWDED = 0.25  # so does 90% of the inputs lying in this share of the tiles, or in two
ALIKE = 0.95  # so does this share of the features staying in one tile
FLAT = 1e-3  # so does an η below this on the paper's ramp, which falls by η in all
ROUNDED = 0.25  # so does this share of a feature lying in tiles that hold under two of its values
NAMED = 8  # features that a sentence lists

# The distance from 1 to the next number, in each type.
PRECISION = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}
OWN_EDGES = "a layer without bounds, and adapt, which gives each feature its own edges"
OTHER_RAMP = 'Use ramp="continuous", which does not depend on the units.'


class Evidence(NamedTuple):
    """What the advice rests on, beyond the report."""

    spec: Spec
    edges: np.ndarray | None  # if the spec tiles positions among them
    sample: Sample
    names: Sequence[str] | None  # of the features
    examples: int
    dtype: str  # that the inputs came in
    infinite: np.ndarray  # the share of each feature
    lowest: float  # of the outputs
    inside: np.ndarray  # the share of examples in each tile, by feature, tiling and tile


def advise(report: Report, seen: Evidence) -> str:
    """NaN gets a sentence of its own, before the advice on the inputs that are finite."""
    share = percent(report.nan + seen.infinite.mean() + report.missing * (report.suggested is None))
    warning = f"{share} of inputs are not finite: look before this layer."
    if report.suggested is None:
        return _rounded(seen) or warning
    on_the_rest = _rounded(seen) or (_on_bounds if seen.edges is None else _on_edges)(report, seen)
    return f"{warning} {on_the_rest}" if report.nan else on_the_rest


def _rounded(seen: Evidence) -> str:
    """No tiles can tell apart values that were rounded to the same number before they arrived."""
    edges = seen.spec.tilings[0].edges if seen.edges is None else seen.edges.astype(float)
    least, most, precision = seen.sample.least, seen.sample.most, PRECISION[seen.dtype]
    is_too_fine = np.diff(edges) < 2 * _steps(edges[..., :-1], precision)
    is_lost = (seen.inside[:, 0] * is_too_fine).sum(-1) > ROUNDED
    is_half = seen.dtype.endswith("16")
    if is_half:  # a whole feature may have become one large number, or have overflowed
        is_lost |= ((least == most) & (_steps(most, precision) > 1)) | (seen.infinite > 0)
    if not (lost := np.flatnonzero(is_lost).tolist()):
        return ""
    remedy = "Subtract an offset from them, or use a float64 model."
    if is_half:
        remedy = (
            "Under mixed precision, any layer before this one rounds raw columns, even Keras' "
            'Concatenate: give it dtype="float32".'
        )
    which = f"{len(lost)} of {len(is_lost)} features: {_listed(lost, seen)}"
    return f"Rounded: the inputs arrive as {seen.dtype}, which is too coarse for {which}. {remedy}"


def _steps(x: np.ndarray, precision: float) -> np.ndarray:
    """The distance from each number to the next."""
    return np.ldexp(precision, np.frexp(x)[1] - 1) * (x != 0)


def _on_bounds(report: Report, seen: Evidence) -> str:
    better = _better(seen.spec, *report.suggested or ())
    return (
        _too_narrow(report, seen, better)
        or _too_wide(seen, better)
        or _wrong_ramp(seen)
        or _alike(seen)
        or _each_crowded(seen)
        or _too_wide_for_some(seen)
        or f"The range fits. From this data alone: {better}."
    )


def _on_edges(report: Report, seen: Evidence) -> str:
    """Fitted edges need not be even, so the remedy for any misfit is to fit them again."""
    again = "adapt or fit_edges on data like this"
    return (
        _too_narrow(report, seen, f"{again}, with grow=True if it drifts")
        or _crowded_between_edges(seen, again)
        or _wrong_ramp(seen)
        or _alike(seen)
        or "The edges fit."
    )


def _crowded_between_edges(seen: Evidence, again: str) -> str:
    """Flags and repeated values fill few tiles on any edges, so new edges set the standard."""
    rows, k = seen.sample.rows(), seen.spec.tiles
    busy, crowded = _busy_tiles(seen.inside).max(-1), []
    for i in np.flatnonzero((busy <= max(2, CROWDED * k)) & (seen.sample.least < seen.sample.most)):
        values = rows[np.isfinite(rows[:, i]), i]
        if values.size:
            filled = np.histogram(values, fit_edges(values[:, None], k)[0])[0]
            if _busy_tiles(filled) > 2 * busy[i]:
                crowded.append(int(i))
    if not crowded:
        return ""
    which = f"{len(crowded)} of {len(busy)} features crowd into a few of their tiles"
    return f"Too wide: {which}: {_listed(crowded, seen)}. Try {again}."


def _busy_tiles(shares: np.ndarray) -> np.ndarray:
    """How many of the tiles on the last axis hold 90% of the inputs that are in any."""
    filled = np.sort(shares)[..., ::-1].cumsum(-1)
    return (filled < 0.9 * filled[..., -1:]).sum(-1) + 1


def _listed(features: Sequence[int], seen: Evidence) -> str:
    names = [repr(seen.names[i]) if seen.names else str(i) for i in features[:NAMED]]
    return ", ".join(names + ["..."] * (len(features) > NAMED))


def _better(spec: Spec, low: float, high: float) -> str:
    if spec.features:
        return "Tiling.from_data(z, per_feature=True)"
    digits = 3 + int(math.log10(max(abs(low), abs(high)) / (high / 2 - low / 2) / 2 + 1))
    return f"low={low:.{digits}g}, high={high:.{digits}g}"


def _too_narrow(report: Report, seen: Evidence, better: str) -> str:
    outside, stranded, d = report.below + report.above, report.stranded, len(seen.inside)
    which = f"{len(stranded)} of {d} features are mostly out of range: {_listed(stranded, seen)}."
    if outside > OUTSIDE:
        some = f" {which}" if 0 < len(stranded) < d / 2 else ""
        return f"Too narrow: {outside:.0%} of inputs are out of range.{some} Try {better}."
    own = better if seen.edges is not None else OWN_EDGES
    return f"Too narrow for some: {which} Try {own}." if stranded else ""


def _too_wide(seen: Evidence, better: str) -> str:
    busy, k = int(_busy_tiles(seen.inside.mean(0)).max()), seen.spec.tiles
    crowd = f"90% of inputs crowd into {busy} of {k} tiles"
    if busy <= max(2, CROWDED * k) and _has_room(seen, per_feature=bool(seen.spec.features)):
        return f"Too wide: {crowd}. Try {better}."
    rows = seen.sample.rows()
    are_flags = ((rows == seen.sample.least) | (rows == seen.sample.most)).all(0).mean() > 0.5
    if busy <= CROWDED * k and not (are_flags or _alike(seen)):
        remedy = "edges from adapt or fit_edges, which follow the quantiles"
        if len(seen.inside) > 1 and not seen.spec.features:  # which hidden units would be
            remedy += ", or for hidden units a LayerNorm"
        return f"Concentrated: {crowd}, and a narrower range would lose the rest. Try {remedy}."
    return ""


def _each_crowded(seen: Evidence) -> str:
    """Features at different places can fill the range together, while each stays in a spot."""
    in_two_tiles = np.sort(seen.inside)[..., -2:].sum(-1).min(-1) >= 0.9
    if seen.spec.tiles > 4 and in_two_tiles.mean() > 0.5 and _has_room(seen, per_feature=True):
        crowd = f"{in_two_tiles.sum()} of {len(in_two_tiles)} features each stay in two tiles"
        return f"Too wide for each: {crowd}. Try {OWN_EDGES}."
    return ""


def _too_wide_for_some(seen: Evidence) -> str:
    """A feature that varies, but by less than a tile, is lost among the others in any average."""
    # Only a feature that stays in two tiles can, and the others need no quantiles.
    if (_busy_tiles(seen.inside).max(-1) > 2).all():
        return ""
    varies, room = seen.sample.least < seen.sample.most, _room(seen, per_feature=True).min(0)
    if lost := np.flatnonzero(varies & (room > max(2, seen.spec.tiles))).tolist():
        which = f"{len(lost)} of {len(room)} features vary by less than a tile"
        remedy = f"A few hidden units often do. For raw columns, try {OWN_EDGES}."
        return f"Too wide for some: {which}: {_listed(lost, seen)}. {remedy}"
    return ""


def _has_room(seen: Evidence, per_feature: bool) -> bool:
    """Whether the typical feature's range is over twice what its inputs need."""
    return bool(np.all(np.median(_room(seen, per_feature), axis=1) > 2))


def _room(seen: Evidence, per_feature: bool) -> np.ndarray:
    """How many times as wide as needed the range is, by tiling and feature."""
    rows, least, most = seen.sample.rows(), seen.sample.least, seen.sample.most
    if not per_feature:
        rows, least, most = rows.reshape(-1, 1), least.min(keepdims=True), most.max(keepdims=True)
    needed = np.full(len(least), np.inf)
    for i in np.flatnonzero(least <= most):
        low, high = fit_range(rows[:, i], (float(least[i]), float(most[i])), seen.spec.tiles, 0.99)
        needed[i] = high - low
    return np.array([np.subtract(t.high, t.low) / needed for t in seen.spec.tilings])


def _wrong_ramp(seen: Evidence) -> str:
    if seen.spec.closed or seen.spec.tilings[0].ramp != "paper":
        return ""
    if seen.lowest < -1:  # the paper's own setting reaches −1
        return f"Wrong ramp: with eta this wide, outputs fall to {seen.lowest:,.5g}. {OTHER_RAMP}"
    etas = np.hstack([t.eta for t in seen.spec.tilings])
    if (eta := etas[etas > 0].min(initial=1)) < FLAT:
        return f"Wrong ramp: with eta = {eta:.2g}, it never falls clearly below 1. {OTHER_RAMP}"
    return ""


def _alike(seen: Evidence) -> str:
    if seen.examples == 1:
        return "One example cannot show whether the range suits the data: pass more."
    one_tile = ((seen.inside > 0).sum(-1) <= 1).all(-1) & (seen.spec.tiles > 1)
    if np.all(seen.sample.least == seen.sample.most) or one_tile.mean() > ALIKE:
        return (
            "The examples all fall on the same tiles: pass varied ones, or look before this layer."
        )
    return ""
