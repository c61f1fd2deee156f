"""A sample of bounded size, from data of any size."""

from collections.abc import Iterator, Sequence

import numpy as np

NUMBERS = 1 << 21  # that a sample keeps, unless that is fewer than this many examples:
EXAMPLES = 4096


class Sample:
    """Each column's exact extremes, and a uniform sample of the rows.

    Every row draws a seeded lot, and the lowest lots stay. So batch sizes do not change the sample.
    """

    def __init__(self) -> None:
        self.least, self.most = np.array(np.inf), np.array(-np.inf)  # of the finite values
        self.has_nan = np.array(False)
        self._rng = np.random.default_rng(0)
        self._rows: list[np.ndarray] = []
        self._lots: list[np.ndarray] = []
        self._count, self._cutoff = 0, 1.0

    def add(self, rows: np.ndarray) -> None:
        least, most = rows.min(0), rows.max(0)
        self.has_nan = self.has_nan | np.isnan(least)
        if not np.isfinite([least, most]).all():  # the mask is slow, and seldom needed
            finite = np.isfinite(rows)
            least = rows.min(0, where=finite, initial=np.inf)
            most = rows.max(0, where=finite, initial=-np.inf)
        self.least, self.most = np.minimum(self.least, least), np.maximum(self.most, most)
        lots = self._rng.random(len(rows))
        if (kept := lots <= self._cutoff).any():
            self._rows.append(rows[kept])
            self._lots.append(lots[kept])
            self._count += int(kept.sum())
            if self._count > 1.5 * self._capacity():
                self.rows()

    def _capacity(self) -> int:
        return max(EXAMPLES, NUMBERS // len(self.least))

    def rows(self) -> np.ndarray:
        """The sample, cut down to its capacity."""
        if self._count > self._capacity():
            rank = self._capacity() - 1
            self._cutoff = np.partition(np.concatenate(self._lots), rank)[rank]
        if len(self._lots) == 1 and self._count <= self._capacity():
            return self._rows[0]
        kept = [lots <= self._cutoff for lots in self._lots]
        for parts in self._rows, self._lots:
            parts[:] = [np.concatenate([x[mask] for x, mask in zip(parts, kept, strict=True)])]
        self._count = len(self._lots[0])
        return self._rows[0]

    def columns(
        self, names: Sequence[str] | None
    ) -> Iterator[tuple[np.ndarray, tuple[float, float]]]:
        """Each column's finite values in the sample, and its extremes."""
        for i, values in enumerate(self.rows().T):
            if self.least[i] > self.most[i]:
                name = repr(names[i]) if names else f"feature {i}"
                raise ValueError(f"{name} has no finite value to take bounds from")
            yield values[np.isfinite(values)], (float(self.least[i]), float(self.most[i]))
