"""Guetlein et al.'s subset-size forward selection: cross-validation decides where CFS stops."""

from itertools import combinations

import numpy as np
from sklearn.preprocessing import MinMaxScaler

from covidscreen.learning.estimators.base import Floats, Integers, Mask
from covidscreen.learning.estimators.folds import weka_folds
from covidscreen.learning.estimators.selection.merit import CfsMerit, Subset
from covidscreen.learning.estimators.selection.searches import climb, grow
from covidscreen.learning.estimators.selection.svm_batch import decisions, fit_svms


class CfsFold:
    """Searches by CFS on the training part, and judges by CFS on the test part alone."""

    def __init__(self, X: Floats, y: Integers, test: Mask) -> None:
        training = CfsMerit(X[~test], y[~test])
        self.score, self.score_extensions = training.score, training.score_extensions
        self.test_score = CfsMerit(X[test], y[test]).score


class SvmFold:
    """Scores by minus the error of a linear SVM: C = 1, min-max scaling, one against one."""

    def __init__(self, X: Floats, y: Integers, test: Mask) -> None:
        scaled = MinMaxScaler().fit(X[~test]).transform(X)
        # The bias is free, so centring changes no decision; it keeps single precision enough.
        centred = scaled - scaled[~test].mean(axis=0)
        # The constant goes last, where index -1 finds it.
        columns = np.vstack([centred.T, np.ones(len(X))]).astype(np.float32)
        self._training = np.ascontiguousarray(columns[:, ~test]), y[~test]
        self._test = np.ascontiguousarray(columns[:, test]), y[test]
        self._classes = int(y.max()) + 1
        self._pairs = list(combinations(np.unique(y[~test]), 2))
        self._weights: dict[Subset, Floats] = {(): np.zeros((len(self._pairs), 1))}

    def score(self, subset: Subset) -> float:
        labels = self._training[1]
        if not subset:
            return float(np.bincount(labels).max() / len(labels) - 1)
        return self._score_fitted(subset, *self._training)

    def test_score(self, subset: Subset) -> float:
        return self._score_fitted(subset, *self._test)

    def score_extensions(self, subset: Subset, candidates: Integers) -> Floats:
        columns, labels = self._training
        shared, extra = columns[[-1, *subset]], columns[candidates]
        weights = np.empty((len(candidates), len(self._pairs), len(shared) + 1))
        for index, (negative, positive) in enumerate(self._pairs):
            signs = (labels == positive).astype(np.float32) - (labels == negative)
            common, own = (np.compress(signs != 0, x * signs, axis=1) for x in (shared, extra))
            weights[:, index] = fit_svms(common, own, start=self._weights[subset][index])
        for candidate, fitted in zip(candidates.tolist(), weights, strict=True):
            self._weights[(*subset, candidate)] = fitted
        return -self._errors(weights, shared, extra, labels)

    def _score_fitted(self, subset: Subset, columns: Floats, labels: Integers) -> float:
        shared, extra = columns[[-1, *subset[:-1]]], columns[[subset[-1]]]
        return -float(self._errors(self._weights[subset][None], shared, extra, labels)[0])

    def _errors(self, weights: Floats, shared: Floats, extra: Floats, labels: Integers) -> Floats:
        votes = np.zeros((*extra.shape, self._classes), dtype=np.uint16)
        for index, (negative, positive) in enumerate(self._pairs):
            wins = decisions(weights[:, index], shared, extra) > 0
            votes[..., positive] += wins
            votes[..., negative] += ~wins
        return np.asarray((votes.argmax(axis=-1) != labels).mean(axis=1))


SIZE_EVALUATORS: dict[str, type[SvmFold | CfsFold]] = {"svm": SvmFold, "cfs": CfsFold}


def best_size(X: Floats, y: Integers, evaluator: str, folds: int, seed: int) -> int:
    """The number of X's columns that scores best on held-out rows; 0 if none is of any use."""
    fold_of_row = weka_folds(y, folds, seed)
    parts = [SIZE_EVALUATORS[evaluator](X, y, fold_of_row == f) for f in np.unique(fold_of_row)]
    pool = np.arange(X.shape[1])
    subsets = [climb(part, pool) for part in parts]
    largest = max(map(len, subsets))
    if largest == 0:
        return 0
    totals = np.zeros(largest)
    for part, subset in zip(parts, subsets, strict=True):
        grown = grow(part, pool, subset, largest)
        totals += [part.test_score(grown[:size]) for size in range(1, largest + 1)]
    # Rounding lets equal error rates tie, whatever order they were added in.
    return int(totals.round(12).argmax()) + 1
