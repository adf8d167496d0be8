"""Forward searches through the subsets of features."""

from typing import Protocol

import numpy as np

from covidscreen.learning.estimators.base import Floats, Integers
from covidscreen.learning.estimators.selection.merit import CfsMerit, Subset

_MARGIN = 1e-5


class Evaluator(Protocol):
    def score(self, subset: Subset) -> float: ...

    def score_extensions(self, subset: Subset, candidates: Integers) -> Floats: ...


def greedy(merit: CfsMerit) -> Subset:
    return climb(merit, merit.features, margin=0.0)


def climb(evaluator: Evaluator, pool: Integers, margin: float = _MARGIN) -> Subset:
    """Adds the best feature of `pool` until none raises the score by more than `margin`."""
    subset: Subset = ()
    best = evaluator.score(subset)
    while len(candidates := _unused(pool, subset)):
        scores = evaluator.score_extensions(subset, candidates)
        winner = _scan(scores, best, margin)
        if winner is None:
            break
        subset, best = (*subset, int(candidates[winner])), scores[winner]
    return subset


def grow(evaluator: Evaluator, pool: Integers, subset: Subset, size: int) -> Subset:
    """Adds the best feature of `pool` until there are `size`, even if the score falls."""
    while len(subset) < size:
        candidates = _unused(pool, subset)
        winner = _scan(evaluator.score_extensions(subset, candidates), -np.inf, _MARGIN)
        subset = (*subset, int(candidates[winner]))
    return subset


def best_first(merit: CfsMerit, patience: int) -> Subset:
    """Expands the best of `patience` open subsets until that many in a row bring nothing."""
    best_subset: Subset = ()
    best, stale = 0.0, 0
    open_subsets = [(best, best_subset)]
    while open_subsets and stale < patience:
        _, subset = open_subsets.pop(0)
        candidates = _unused(merit.features, subset)
        scores = merit.score_extensions(subset, candidates)
        leaders = np.argsort(-scores, kind="stable")[:patience]
        open_subsets += [(scores[i], (*subset, int(candidates[i]))) for i in leaders]
        open_subsets = sorted(open_subsets, key=lambda entry: -entry[0])[:patience]
        winner = _scan(scores, best, _MARGIN)
        if winner is None:
            stale += 1
        else:
            best_subset, best, stale = (*subset, int(candidates[winner])), scores[winner], 0
    return best_subset


def _unused(pool: Integers, subset: Subset) -> Integers:
    return pool[~np.isin(pool, subset)]


def _scan(scores: Floats, best: float, margin: float) -> int | None:
    """Going through in order, the last score to beat the running best by more than `margin`."""
    winner = None
    for index in np.flatnonzero(scores == np.maximum.accumulate(scores)):
        if scores[index] - best > margin:
            winner, best = int(index), scores[index]
    return winner
