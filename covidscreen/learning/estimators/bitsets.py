"""Contingency tables of binned features, counted 64 rows at a time."""

import numpy as np

from covidscreen.learning.estimators.base import Integers, Mask
from covidscreen.learning.estimators.columns import concatenated_ranges


def row_sets(values: Integers, wanted: Integers) -> Integers:
    """For each wanted value, the set of rows that have it."""
    return _pack(values == wanted[:, None])


def _pack(members: Mask) -> Integers:
    padded = np.zeros((len(members), -(-members.shape[1] // 64) * 64), dtype=bool)
    padded[:, : members.shape[1]] = members
    return np.packbits(padded, axis=1).view(np.uint64)


class BinSets:
    """For each bin of each feature, the set of rows in it."""

    def __init__(self, bins: Integers, sizes: Integers) -> None:
        self._sizes = sizes
        self._starts = np.cumsum(sizes) - sizes
        columns = np.ascontiguousarray(bins.T)
        self._sets = np.empty((sizes.sum(), -(-len(bins) // 64)), dtype=np.uint64)
        for level in range(sizes.max()):
            has_level = sizes > level
            self._sets[self._starts[has_level] + level] = _pack(columns[has_level] == level)

    def of(self, feature: int) -> Integers:
        return self._sets[self._starts[feature] :][: self._sizes[feature]]

    def cross(self, sets: Integers, features: Integers) -> tuple[Integers, Integers]:
        """Rows in common, shaped (sets, bins of `features`), and each feature's first bin."""
        sizes = self._sizes[features]
        bins = self._sets.take(concatenated_ranges(self._starts[features], sizes), axis=0)
        counts = np.empty((len(sets), len(bins)), dtype=np.intp)
        for each, out in zip(sets, counts, strict=True):
            np.bitwise_count(bins & each).sum(axis=1, dtype=np.uint32, out=out)
        return counts, np.cumsum(sizes) - sizes
