"""What a layer computes: its tilings, whether they are hard, and the tables made from them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._table import Table, build
from ._tiling import MAX_TILES, RAMPS, Tiling, check_table_size
from ._types import Closed

# How `Spec.to_bytes` starts: the version of the format, then a number for `closed`.
_CLOSED: tuple[Closed | None, ...] = None, "both", "left"
_HEADERS = {closed: np.array([1, n], "<f8").tobytes() for n, closed in enumerate(_CLOSED)}
_DAMAGED = "the saved tiling is damaged"


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """All that a layer computes: one or several tilings, and whether they are fuzzy.

    Every function takes a spec in place of a tiling, which saves it a few microseconds.

    Args:
        tiling: A `Tiling`, or a list of them that each apply to every feature. Those in a list must
            have the same number of tiles and the same ramp.
        closed: None for FTA. For TA, which tiles an input on an edge activates: see `ta`.

    Attributes:
        tilings: A tuple of the tilings.
        copies: Their number.
        tiles: The number of tiles in each.
        features: The number of features if each has its own bounds, and otherwise None.

    Example:
        >>> from fta_core import Spec, Tiling
        >>> spec = Spec([Tiling(0, 1, 5), Tiling(0, 2, 5)])
        >>> spec.out_features(3)
        30
        >>> Spec.from_bytes(spec.to_bytes()) == spec
        True
    """

    tilings: tuple[Tiling, ...]
    closed: Closed | None

    def __init__(self, tiling: Tiling | Sequence[Tiling], closed: Closed | None = None) -> None:
        if closed not in _CLOSED:
            raise ValueError(f"closed must be 'both' or 'left', got {closed!r}")
        tilings = (tiling,) if isinstance(tiling, Tiling) else _matching(tiling)
        features, packed = None, _HEADERS[closed]
        for t in tilings:
            features, packed = features or t.features, packed + t._packed

        check_table_size(features or 1, len(tilings), tilings[0].tiles)

        self.copies: int  # tilings per feature
        self.tiles: int  # of each
        self.features: int | None  # their number, if each has its own bounds
        self._packed: bytes
        object.__setattr__(self, "tilings", tilings)
        object.__setattr__(self, "closed", closed)
        object.__setattr__(self, "copies", len(tilings))
        object.__setattr__(self, "tiles", tilings[0].tiles)
        object.__setattr__(self, "features", features)
        object.__setattr__(self, "_packed", packed)

    def __repr__(self) -> str:
        # In steps that Dynamo can trace, since vmap asks for a module's repr.
        tilings = ", ".join([t._text for t in self.tilings])
        closed = f", closed='{self.closed}'" if self.closed else ""
        return f"Spec([{tilings}]{closed})" if self.copies > 1 else f"Spec({tilings}{closed})"

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Spec, (self.tilings, self.closed)

    def out_features(self, features: int) -> int:
        """The width of the output, for an input with this many ``features``.

        It raises a ValueError if the spec has bounds for another number of features.
        """
        if self.features is not None and features != self.features:
            raise ValueError(
                f"the tiling has bounds for {self.features} features, but the input has {features}"
            )
        return features * self.copies * self.tiles

    def table(self, dtype: str) -> Table:
        """The edges as the kernels read them, with a ``dtype`` of "float32" or "float64"."""
        if dtype not in self._tables:
            self._tables[dtype] = build(self.tilings, self.closed, dtype)
        return self._tables[dtype]

    @functools.cached_property
    def _tables(self) -> dict[str, Table]:
        return _recent_tables(self._packed)

    def to_bytes(self) -> bytes:
        """The exact settings, for a checkpoint. docs/formats.md has the format."""
        return self._packed

    @classmethod
    def from_bytes(cls, packed: bytes) -> "Spec":
        """The spec that was ``packed`` by `to_bytes`. Damaged bytes raise a ValueError."""
        kinds = [closed for closed, header in _HEADERS.items() if packed.startswith(header)]
        if not kinds or len(packed) % 8:
            raise ValueError(f"{_DAMAGED}, or comes from a later version of fta-core")
        numbers = np.frombuffer(packed, "<f8", offset=len(_HEADERS[None]))
        return cls([Tiling(*arguments) for arguments in _unpack(numbers)], kinds[0])


Tilings = Tiling | Sequence[Tiling] | Spec


def _unpack(numbers: np.ndarray) -> list[tuple[Any, ...]]:
    """The arguments of each tiling in a record, after its header."""
    found: list[tuple[Any, ...]] = []
    most_tiles = most_features = 1
    while len(numbers) or not found:
        counts, numbers = numbers[:3].tolist(), numbers[3:]
        if len(counts) < 3 or not all(count.is_integer() and count >= 0 for count in counts):
            raise ValueError(f"{_DAMAGED}: its counts are {counts}")
        tiles, ramp, features = map(int, counts)
        size = 3 * max(features, 1)
        if not 1 <= tiles <= MAX_TILES or ramp >= len(RAMPS) or size > len(numbers):
            raise ValueError(f"{_DAMAGED}: its counts are {counts}")
        most_tiles, most_features = max(most_tiles, tiles), max(most_features, features)
        check_table_size(most_features, len(found) + 1, most_tiles)
        low, high, eta = numbers[:size].reshape(3, features) if features else numbers[:size]
        found.append((low, high, tiles, eta, RAMPS[ramp]))
        numbers = numbers[size:]
    return found


def as_spec(tiling: Tilings) -> Spec:
    return tiling if isinstance(tiling, Spec) else Spec(tiling)


@functools.lru_cache(maxsize=256)
def _recent_tables(packed: bytes) -> dict[str, Table]:
    """Equal specs share their tables, so a call with a bare `Tiling` does not build them anew."""
    return {}


def _matching(tilings: Sequence[Tiling]) -> tuple[Tiling, ...]:
    is_list = isinstance(tilings, (list, tuple)) and all(isinstance(t, Tiling) for t in tilings)
    if not (is_list and tilings):
        raise TypeError(f"tiling must be a Tiling or a list of them, got {tilings!r}")
    for name, found in (
        ("tiles", [t.tiles for t in tilings]),
        ("ramp", [t.ramp for t in tilings]),
        ("features", [t.features for t in tilings if t.features is not None]),
    ):
        if any(value != found[0] for value in found):
            raise ValueError(f"tilings in a list must have the same {name}, got {found}")
    return tuple(tilings)
