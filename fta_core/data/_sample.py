"""A sample of bounded size, from data of any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

NUMBERS = 1 << 21  # that a sample keeps, unless that is fewer than this many examples:
EXAMPLES = 4096
RARE = 1024  # the values that a column keeps at least, of those that are not NaN or its usual one


class Sample:
    """Each column's exact extremes, and a uniform sample of the rows.

    Every row draws a seeded lot, and the lowest lots stay. So batch sizes do not change the sample.
    A column that is mostly missing, or mostly one value, would have little left in those rows. So
    it also keeps its other values from the rows that go, again by the lowest lots.
    """

    def __init__(self) -> None:
        self.least, self.most = np.array(np.inf), np.array(-np.inf)  # of the finite values
        self.has_nan = np.array(False)
        self._rng = np.random.default_rng(0)
        self._rows: list[np.ndarray] = []
        self._lots: list[np.ndarray] = []
        self._count, self._cutoff = 0, 1.0
        self._usual: np.ndarray | None = None  # each column's middle value in the first rows
        self._rare: dict[int, _Rare] = {}  # by column

    def add(self, rows: np.ndarray) -> None:
        least, most = rows.min(0), rows.max(0)
        self.has_nan = self.has_nan | np.isnan(least)
        if not np.isfinite([least, most]).all():  # the mask is slow, and seldom needed
            finite = np.isfinite(rows)
            least = rows.min(0, where=finite, initial=np.inf)
            most = rows.max(0, where=finite, initial=-np.inf)
        self.least, self.most = np.minimum(self.least, least), np.maximum(self.most, most)
        lots = self._rng.random(len(rows))
        kept = lots <= self._cutoff
        self._keep_rare(rows, lots, ~kept)
        if kept.any():
            self._rows.append(rows[kept])
            self._lots.append(lots[kept])
            self._count += int(kept.sum())
            if self._count > 1.5 * self._capacity():
                self.rows()

    def _capacity(self) -> int:
        return max(EXAMPLES, NUMBERS // len(self.least))

    def rows(self) -> np.ndarray:
        """The sample, cut down to its capacity."""
        if len(self._lots) > 1:
            self._rows, self._lots = [np.concatenate(self._rows)], [np.concatenate(self._lots)]
        if self._count > self._capacity():
            self._cut()
        return self._rows[0]

    def _cut(self) -> None:
        (rows,), (lots,), before = self._rows, self._lots, self._cutoff
        if self._usual is None:
            first = np.sort(rows[: self._capacity() : self._capacity() // 63], axis=0)  # NaN last
            self._usual = first[np.isfinite(first).sum(0) // 2, range(rows.shape[1])]
        self._cutoff = np.partition(lots, self._capacity() - 1)[self._capacity() - 1]
        kept = lots <= self._cutoff
        self._rows, self._lots, self._count = [rows[kept]], [lots[kept]], int(kept.sum())
        for i in np.flatnonzero(_are_unusual(self._rows[0], self._usual).sum(0) < RARE):
            self._rare.setdefault(int(i), _Rare(rows[:0, i].copy(), lots[:0].copy(), before))
        self._keep_rare(rows, lots, ~kept)

    def _keep_rare(self, rows: np.ndarray, lots: np.ndarray, are_going: np.ndarray) -> None:
        if self._rare and self._usual is not None:
            thin = np.array(list(self._rare))
            found = _are_unusual(rows[:, thin], self._usual[thin]) & are_going[:, None]
            for n in np.flatnonzero(found.any(0)):
                self._rare[thin[n]].add(rows[found[:, n], thin[n]], lots[found[:, n]])

    def column(
        self, i: int, names: Sequence[str] | None, may_be_empty: bool = False
    ) -> tuple[np.ndarray, Any]:
        """A column's finite values in the sample, and its extremes if it has any."""
        values = self.rows()[:, i]
        if self.least[i] > self.most[i]:
            if may_be_empty:
                return values[:0], None
            raise ValueError(
                f"{repr(names[i]) if names else f'feature {i}'} has no finite value to take bounds "
                'from. For edges, missing="any" allows that.'
            )
        if (rare := self._rare.get(i)) and self._usual is not None:
            room = max(RARE - _are_unusual(values, self._usual[i]).sum(), 0)
            values = np.append(values, rare.values[np.argsort(rare.lots)[:room]])
        return values[np.isfinite(values)], (float(self.least[i]), float(self.most[i]))


@dataclass
class _Rare:
    """Unusual values from the rows that a sample has let go: all whose lots are low enough."""

    values: np.ndarray
    lots: np.ndarray
    cutoff: float

    def add(self, values: np.ndarray, lots: np.ndarray) -> None:
        values, lots = np.append(self.values, values), np.append(self.lots, lots)
        if len(lots) > 2 * RARE:
            self.cutoff = min(self.cutoff, np.partition(lots, RARE)[RARE])
        self.values, self.lots = values[lots <= self.cutoff], lots[lots <= self.cutoff]


def _are_unusual(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values != usual)
