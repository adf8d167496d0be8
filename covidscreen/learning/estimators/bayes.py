"""Bayesian classifiers, as Weka defines them."""

import numpy as np
from scipy.special import gammaln, ndtr

from covidscreen.learning.estimators.base import Classifier, Floats, Integers, normalise_scores
from covidscreen.learning.estimators.bitsets import BinSets, row_sets
from covidscreen.learning.estimators.columns import batches, sort_in_batches
from covidscreen.learning.estimators.discretize import bin_counts, mdl_cuts, to_bins

_NO_PARENT = -1
# K2 scores structures with this prior, whatever `alpha` the tables are estimated with.
_STRUCTURE_ALPHA = 0.5
_SMALLEST_LIKELIHOOD = 1e-75
_CONSTANT_FEATURE_PRECISION = 0.01


class BayesNet(Classifier):
    """A Bayesian network over MDL bins, with its structure found by K2.

    The class is a parent of every feature and counts towards `max_parents`, so the default of 1
    is naive Bayes on bins. `alpha` is added to every count.
    """

    def __init__(self, alpha: float = 0.3, max_parents: int = 1) -> None:
        self.alpha = alpha
        self.max_parents = max_parents

    def _fit(self, X: Floats, y: Integers) -> None:
        self.network_ = BinnedNetwork(X, y, len(self.classes_), self.alpha, self.max_parents)

    def _probabilities(self, X: Floats) -> Floats:
        return normalise_scores(self.network_.log_scores(X))


class BinnedNetwork:
    """A fitted network's bins, structure and tables. `y` need not hold every class."""

    def __init__(
        self, X: Floats, y: Integers, classes: int, alpha: float, max_parents: int = 1
    ) -> None:
        self.cuts = mdl_cuts(sort_in_batches(X), y)
        bins, self.sizes = to_bins(X, self.cuts), bin_counts(self.cuts)
        self.parents = _k2_parents(bins, self.sizes, y, max_parents - 1)
        tables = np.repeat(self.sizes, self._parent_sizes().prod(axis=1))
        counts = np.zeros((classes, tables.sum()))
        for rows in batches(*X.shape):
            np.add.at(counts, (y[rows, None], self._cells(bins[rows])), 1.0)
        self.log_likelihoods = log_frequencies(counts + alpha, tables)
        self.log_prior = log_prior(np.bincount(y, minlength=classes) + alpha)

    def log_scores(self, X: Floats) -> Floats:
        bins, scores = to_bins(X, self.cuts), np.tile(self.log_prior, (len(X), 1))
        for rows in batches(*X.shape):
            scores[rows] += self.log_likelihoods.take(self._cells(bins[rows]), axis=1).sum(axis=2).T
        return scores

    def _parent_sizes(self) -> Integers:
        return np.where(self.parents == _NO_PARENT, 1, self.sizes[self.parents])

    def _cells(self, bins: Integers) -> Integers:
        """Where each value is in the tables, which lie end to end with the own bin innermost."""
        strides = self.sizes
        cells = bins.astype(np.intp)
        for parents, sizes in zip(self.parents.T, self._parent_sizes().T, strict=True):
            cells += bins[:, parents] * (strides * (parents != _NO_PARENT))
            strides = strides * sizes
        return np.asarray(cells + np.cumsum(strides) - strides)


class NaiveBayes(Classifier):
    """Gaussian naive Bayes on values rounded to each feature's mean gap between distinct values."""

    def _fit(self, X: Floats, y: Integers) -> None:
        ordered = np.sort(X, axis=0)
        gaps = (ordered[1:] > ordered[:-1]).sum(axis=0)
        mean_gap = (ordered[-1].astype(np.float64) - ordered[0]) / np.maximum(gaps, 1)
        self.precision_ = np.where(gaps > 0, mean_gap, _CONSTANT_FEATURE_PRECISION)
        by_class = [self._rounded(X[y == label]) for label in range(len(self.classes_))]
        self.means_ = np.array([rows.mean(axis=0) for rows in by_class])
        self.deviations_ = np.maximum([rows.std(axis=0) for rows in by_class], self.precision_ / 6)
        self.log_prior_ = log_prior(np.bincount(y) + 1.0)

    def _probabilities(self, X: Floats) -> Floats:
        scores = [self._log_likelihoods(X[rows]) for rows in batches(*X.shape)]
        return normalise_scores(np.concatenate(scores) + self.log_prior_)

    def _rounded(self, X: Floats) -> Floats:
        return np.asarray(np.rint(X / self.precision_) * self.precision_)

    def _log_likelihoods(self, X: Floats) -> Floats:
        # Mirrored into the lower tail, where the difference of two integrals keeps its digits.
        centre = -np.abs(self._rounded(X)[:, None] - self.means_) / self.deviations_
        half_width = self.precision_ / 2 / self.deviations_
        mass = ndtr(centre + half_width) - ndtr(centre - half_width)
        return np.asarray(np.log(np.maximum(mass, _SMALLEST_LIKELIHOOD)).sum(axis=2))


def log_prior(counts: Floats) -> Floats:
    return np.asarray(np.log(counts / counts.sum(axis=-1, keepdims=True)))


def log_frequencies(counts: Floats, sizes: Integers) -> Floats:
    """Normalises each run of `sizes` cells along the last axis."""
    totals = np.add.reduceat(counts, np.cumsum(sizes) - sizes, axis=-1)
    return np.asarray(np.log(counts / np.repeat(totals, sizes, axis=-1)))


def _k2_parents(bins: Integers, sizes: Integers, y: Integers, most: int) -> Integers:
    """For each feature, the earlier ones that greedily raise its Bayes score."""
    parents = np.full((len(sizes), most), _NO_PARENT)
    if most == 0:
        return parents
    sets, informative = BinSets(bins, sizes), np.flatnonzero(sizes > 1)
    for rank, feature in enumerate(informative):
        own, context, earlier = sets.of(int(feature)), y, informative[:rank]
        for slot in range(min(most, rank)):
            cells = row_sets(context, np.unique(context))[:, None] & own
            current = _bayes_score(np.bitwise_count(cells).sum(axis=2)[..., None])[0]
            counts, starts = sets.cross(np.concatenate(cells), earlier)
            scores = np.add.reduceat(_bayes_score(counts.reshape(*cells.shape[:2], -1)), starts)
            if scores.max() <= current + 1e-9:
                break
            parent = parents[feature, slot] = earlier[scores.argmax()]
            context, earlier = context * sizes[parent] + bins[:, parent], earlier[earlier != parent]
    return parents


def _bayes_score(counts: Integers) -> Floats:
    """The log marginal likelihood of each slice of counts shaped (contexts, own bins, slices)."""
    prior = _STRUCTURE_ALPHA * counts.shape[1]
    within = (gammaln(counts + _STRUCTURE_ALPHA) - gammaln(_STRUCTURE_ALPHA)).sum(axis=1)
    return np.asarray((within + gammaln(prior) - gammaln(counts.sum(axis=1) + prior)).sum(axis=0))
