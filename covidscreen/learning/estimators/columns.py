"""Sorted columns, and the threshold with the lowest class entropy in any run of them.

Arrays here are shaped (features, rows), so that each feature is contiguous.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy

from covidscreen.learning.estimators.base import Floats, Integers, Mask

# Small enough for a step's temporary arrays to stay in the processor's cache.
_CELLS_IN_BATCH = 1 << 16


def batches(count: int, cells_each: int) -> Iterator[slice]:
    step = max(1, _CELLS_IN_BATCH // cells_each)
    return (slice(start, start + step) for start in range(0, count, step))


def concatenated_ranges(starts: Integers, lengths: Integers) -> Integers:
    offsets = np.cumsum(lengths) - lengths
    return np.asarray(np.arange(lengths.sum()) + np.repeat(starts - offsets, lengths))


def n_log_n(largest: int) -> Floats:
    """A table of n ln n: looking up a count is quicker than taking its logarithm."""
    counts = np.arange(largest + 1, dtype=np.float64)
    return np.asarray(xlogy(counts, counts))


@dataclass(frozen=True)
class SortedColumns:
    """Each feature's values in rising order, and the row that each came from."""

    values: Floats
    rows: Integers

    @classmethod
    def of(cls, X: Floats) -> Self:
        columns = np.ascontiguousarray(X.T)
        rows = np.argsort(columns, axis=1)
        return cls(np.take_along_axis(columns, rows, axis=1), rows.astype(np.int32))

    def where(self, keep: Mask) -> Self:
        """Only the rows marked in `keep`, without sorting again."""
        cells = np.flatnonzero(keep.take(self.rows)).reshape(len(self.rows), -1)
        return type(self)(self.values.take(cells), self.rows.take(cells))


def sort_in_batches(X: Floats) -> Iterator[SortedColumns]:
    return (SortedColumns.of(X[:, batch]) for batch in batches(X.shape[1], len(X)))


@dataclass(frozen=True)
class Cuts:
    """The best cut of each run. `position` is the first cell above it; `gain` is in nats a row."""

    position: Integers
    gain: Floats
    candidates: Integers


class EntropyCutter:
    """Finds cuts in runs of cells; cell `f * rows + i` is feature f's i-th smallest value."""

    def __init__(self, columns: SortedColumns, y: Integers, classes: int) -> None:
        self._values = columns.values.ravel()
        self._n_log_n = n_log_n(columns.rows.shape[1])
        labels = y.take(columns.rows.ravel())
        self._seen = np.zeros((classes, len(labels) + 1), dtype=np.intp)
        for label, seen in enumerate(self._seen):
            np.cumsum(labels == label, out=seen[1:])
        self._rises = np.concatenate([[False], self._values[1:] > self._values[:-1]])

    def class_counts(self, starts: Integers, stops: Integers) -> Integers:
        return self._seen[:, stops] - self._seen[:, starts]

    def entropy(self, starts: Integers, stops: Integers) -> Floats:
        sizes = stops - starts
        within = self._n_log_n[self.class_counts(starts, stops)].sum(axis=0)
        return np.asarray((self._n_log_n[sizes] - within) / np.maximum(sizes, 1))

    def midpoints(self, positions: Integers) -> Floats:
        return (self._values[positions - 1].astype(np.float64) + self._values[positions]) / 2

    def best_cuts(self, starts: Integers, stops: Integers, smallest_side: int = 1) -> Cuts:
        """Every run must hold two sides of `smallest_side`. One with no candidate gains -inf."""
        lengths = stops - starts - 2 * smallest_side + 1
        offsets = np.cumsum(lengths) - lengths
        positions = concatenated_ranges(starts + smallest_side, lengths)
        allowed = self._rises.take(positions)
        purity = self._purity(positions, starts, stops, lengths)
        purity[~allowed] = -np.inf
        best = np.maximum.reduceat(purity, offsets)
        winners = np.flatnonzero(purity == np.repeat(best, lengths))
        return Cuts(
            position=positions[winners[np.searchsorted(winners, offsets)]],
            gain=self.entropy(starts, stops) + best / (stops - starts),
            candidates=np.add.reduceat(allowed, offsets, dtype=np.intp),
        )

    def _purity(
        self, positions: Integers, starts: Integers, stops: Integers, lengths: Integers
    ) -> Floats:
        """Minus the two sides' entropies, each times its size, for a cut at each position."""
        seen = self._seen.take(positions, axis=1)
        below = seen - np.repeat(self._seen[:, starts], lengths, axis=1)
        above = np.repeat(self._seen[:, stops], lengths, axis=1) - seen
        purity = np.zeros(len(positions))
        for side in (below, above):
            for counts in side:
                purity += self._n_log_n.take(counts)
            purity -= self._n_log_n.take(side.sum(axis=0))
        return purity
