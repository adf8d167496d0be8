"""Kohavi's NBTree: a decision tree with naive Bayes at its leaves."""

from dataclasses import dataclass

import numpy as np

from covidscreen.learning.estimators.base import (
    Classifier,
    Floats,
    Integers,
    normalise_scores,
)
from covidscreen.learning.estimators.bayes import BinnedNetwork, log_frequencies, log_prior
from covidscreen.learning.estimators.columns import EntropyCutter, SortedColumns, sort_in_batches
from covidscreen.learning.estimators.discretize import bin_counts, mdl_cuts, to_bins
from covidscreen.learning.estimators.folds import weka_folds

_FOLDS = 5
_FEWEST_ROWS_TO_SPLIT = 30
_LEAST_ERROR_REDUCTION = 0.05


@dataclass
class Branch:
    feature: int
    threshold: float
    lower: "Branch | BinnedNetwork"
    upper: "Branch | BinnedNetwork"

    def log_scores(self, X: Floats) -> Floats:
        is_lower = X[:, self.feature] <= np.float64(self.threshold)
        lower, upper = self.lower.log_scores(X[is_lower]), self.upper.log_scores(X[~is_lower])
        scores = np.empty((len(X), lower.shape[1]))
        scores[is_lower], scores[~is_lower] = lower, upper
        return scores


class NBTree(Classifier):
    """Splits wherever naive Bayes on the two sides makes clearly fewer cross-validated errors.

    Trying a split refits naive Bayes on every feature. To keep the time linear in the number of
    features, each node tries only the `candidates` with the highest information gain.
    """

    def __init__(self, candidates: int = 100) -> None:
        self.candidates = candidates

    def _fit(self, X: Floats, y: Integers) -> None:
        self.root_ = self._grow(X, y)

    def _probabilities(self, X: Floats) -> Floats:
        return normalise_scores(self.root_.log_scores(X))

    def _grow(self, X: Floats, y: Integers) -> Branch | BinnedNetwork:
        split = self._best_split(X, y) if len(y) >= _FEWEST_ROWS_TO_SPLIT else None
        if split is None:
            return BinnedNetwork(X, y, len(self.classes_), alpha=1.0)
        feature, threshold = split
        lower = X[:, feature] <= np.float64(threshold)
        children = (self._grow(X[rows], y[rows]) for rows in (lower, ~lower))
        return Branch(feature, threshold, *children)

    def _best_split(self, X: Floats, y: Integers) -> tuple[int, float] | None:
        columns, classes = list(sort_in_batches(X)), len(self.classes_)

        def errors(rows: Integers) -> int:
            if len(rows) <= _FOLDS:
                return len(rows)
            keep = np.bincount(rows, minlength=len(y)) > 0
            cuts = mdl_cuts((batch.where(keep) for batch in columns), y)
            return _cross_validated_errors(X[rows], y[rows], cuts, classes)

        unsplit = errors(np.arange(len(y)))
        if unsplit == 0:
            return None
        gains, thresholds = np.hstack([_c45_thresholds(batch, y, classes) for batch in columns])
        ranked = np.argsort(-gains, kind="stable")[: self.candidates]
        best, fewest = None, unsplit
        for feature in np.sort(ranked[gains[ranked] > 0]):
            order = np.argsort(X[:, feature], kind="stable")
            lower, upper = np.split(order, [(X[:, feature] <= thresholds[feature]).sum()])
            total = errors(lower)
            if total < fewest and (total := total + errors(upper)) < fewest:
                best, fewest = (int(feature), float(thresholds[feature])), total
        return best if (unsplit - fewest) / unsplit >= _LEAST_ERROR_REDUCTION else None


def _c45_thresholds(columns: SortedColumns, y: Integers, classes: int) -> Floats:
    """Each feature's best gain, less the cost of naming the threshold, and that threshold."""
    width, rows = columns.rows.shape
    cutter, starts = EntropyCutter(columns, y, classes), np.arange(width) * rows
    smallest_side = int(np.ceil(np.clip(0.1 * rows / classes, 2, 25)))
    cuts = cutter.best_cuts(starts, starts + rows, smallest_side)
    gains = cuts.gain - np.log(np.maximum(cuts.candidates, 1)) / rows
    return np.array([gains, cutter.midpoints(cuts.position)])


def _cross_validated_errors(X: Floats, y: Integers, cuts: Floats, classes: int) -> int:
    """Errors of Laplace naive Bayes on fixed bins. A fold learns from all counts but its own."""
    sizes = bin_counts(cuts)
    informative = sizes > 1
    bins, sizes = to_bins(X, cuts)[:, informative], sizes[informative]
    cells, width = bins + (np.cumsum(sizes) - sizes), int(sizes.sum())
    folds = weka_folds(y, _FOLDS, seed=1)
    parts = folds * classes + y
    rows = np.bincount(parts, minlength=_FOLDS * classes).reshape(_FOLDS, classes)
    counts = np.bincount((parts[:, None] * width + cells).ravel(), minlength=rows.size * width)
    counts = counts.reshape(_FOLDS, classes, width)
    likelihoods = log_frequencies(counts.sum(axis=0) - counts + 1.0, sizes)
    by_class = likelihoods.transpose(1, 0, 2).reshape(classes, _FOLDS * width)
    scores = by_class.take(folds[:, None] * width + cells, axis=1).sum(axis=2).T
    scores += log_prior(rows.sum(axis=0) - rows + 1.0)[folds]
    return int((scores.argmax(axis=1) != y).sum())
