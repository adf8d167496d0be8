"""Hall's measure of a subset: related to the class, and not to each other."""

from collections.abc import Sequence

import numpy as np

from covidscreen.learning.estimators.base import Floats, Integers
from covidscreen.learning.estimators.bitsets import BinSets, row_sets
from covidscreen.learning.estimators.columns import n_log_n, sort_in_batches
from covidscreen.learning.estimators.discretize import bin_counts, mdl_cuts, to_bins

Subset = tuple[int, ...]

_NEGLIGIBLE = 1e-6


class CfsMerit:
    """Symmetric uncertainties (SU) of MDL-binned features, computed as they are needed."""

    def __init__(self, X: Floats, y: Integers) -> None:
        cuts = mdl_cuts(sort_in_batches(X), y, count_candidates=True)
        self.features = np.arange(X.shape[1])
        self._bins = BinSets(to_bins(X, cuts), bin_counts(cuts))
        self._rows = len(X)
        self._n_log_n = n_log_n(len(X))
        self._entropies = self._joint_entropy(row_sets(y * 0, np.array([0])), self.features)
        self._redundancies: dict[int, Floats] = {}
        self.relevance = self._uncertainty(row_sets(y, np.unique(y)), self.features)

    def ranking(self) -> Integers:
        return np.argsort(-self.relevance, kind="stable")

    def score(self, subset: Subset) -> float:
        if not subset:
            return 0.0
        return float(self.score_extensions(subset[:-1], np.array(subset[-1:]))[0])

    def score_extensions(self, subset: Subset, candidates: Integers) -> Floats:
        """The merit of `subset` with each candidate added in turn."""
        members = list(subset)
        shared = np.zeros(len(self.features))
        for member in members:
            shared += self._redundancy_with_all(member)
        # Members' sums count each pair twice, and each member once with itself.
        spread = shared[members].sum() + 1 + 2 * shared[candidates]
        relevance = self.relevance[members].sum() + self.relevance[candidates]
        return np.asarray(relevance / np.sqrt(spread))

    def add_locally_predictive(self, subset: Sequence[int]) -> list[int]:
        """Adds, best first, each feature more related to the class than to any selected one."""
        selected = list(subset)
        waiting = self.ranking()
        waiting = waiting[~np.isin(waiting, selected)]
        for member in selected:
            waiting = self._not_explained_by(member, waiting)
        while len(waiting):
            selected.append(int(waiting[0]))
            waiting = self._not_explained_by(selected[-1], waiting[1:])
        return selected

    def _not_explained_by(self, member: int, others: Integers) -> Integers:
        return others[self._redundancy(member, others) <= self.relevance[others]]

    def _redundancy_with_all(self, feature: int) -> Floats:
        if feature not in self._redundancies:
            self._redundancies[feature] = self._redundancy(feature, self.features)
        return self._redundancies[feature]

    def _redundancy(self, feature: int, others: Integers) -> Floats:
        uncertainty = self._uncertainty(self._bins.of(feature), others)
        # Weka's rule, which makes features with one bin redundant instead of free.
        return np.where(uncertainty == 0, 1.0, uncertainty)

    def _uncertainty(self, sets: Integers, features: Integers) -> Floats:
        sizes = np.bitwise_count(sets).sum(axis=1)
        total = self._entropies[features] + self._entropy(self._n_log_n[sizes].sum())
        shared = total - self._joint_entropy(sets, features)
        uncertainty = 2 * shared / np.maximum(total, _NEGLIGIBLE)
        uncertainty[uncertainty < _NEGLIGIBLE] = 0
        # Weka rounds to single precision, which decides ties.
        return np.asarray(uncertainty.astype(np.float32), dtype=np.float64)

    def _joint_entropy(self, sets: Integers, features: Integers) -> Floats:
        counts, starts = self._bins.cross(sets, features)
        return self._entropy(np.add.reduceat(self._n_log_n.take(counts).sum(axis=0), starts))

    def _entropy(self, summed_n_log_n: Floats) -> Floats:
        return np.asarray((self._n_log_n[self._rows] - summed_n_log_n) / self._rows)
