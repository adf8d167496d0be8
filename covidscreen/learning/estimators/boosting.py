"""Boosted classifiers, as Weka defines them."""

from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import Tags

from covidscreen.errors import RecipeError
from covidscreen.learning.estimators.base import (
    Classifier,
    Floats,
    Integers,
    Mask,
    binary_probabilities,
    normalise_scores,
)
from covidscreen.learning.estimators.columns import SortedColumns, sort_in_batches


class AdaBoostM1(Classifier):
    """Freund and Schapire's AdaBoost.M1 on decision stumps.

    scikit-learn's AdaBoost is SAMME, with other vote weights and other probabilities.
    """

    def __init__(self, rounds: int = 10, random_state: int = 0) -> None:
        self.rounds = rounds
        self.random_state = random_state

    def _fit(self, X: Floats, y: Integers) -> None:
        self.stumps_: list[DecisionTreeClassifier] = []
        votes = []
        weights = np.ones(len(y))
        for _ in range(self.rounds):
            stump = DecisionTreeClassifier(
                criterion="entropy", max_depth=1, random_state=self.random_state
            )
            wrong = stump.fit(X, y, sample_weight=weights).predict(X) != y
            error = np.average(wrong, weights=weights)
            if not 0 < error < 0.5:
                self.stumps_ = self.stumps_ or [stump]
                break
            self.stumps_.append(stump)
            votes.append(np.log((1 - error) / error))
            weights /= 2 * np.where(wrong, error, 1 - error)
        self.votes_ = np.array(votes)

    def _probabilities(self, X: Floats) -> Floats:
        if len(self.stumps_) == 1:
            return np.asarray(self.stumps_[0].predict_proba(X))
        scores = np.zeros((len(X), len(self.classes_)))
        for stump, vote in zip(self.stumps_, self.votes_, strict=True):
            scores[np.arange(len(X)), stump.predict(X)] += vote
        return normalise_scores(scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # A stump can name only two classes, so with more the boosting often ends at once.
        tags.classifier_tags.poor_score = True
        return tags


class TooManyClassesError(RecipeError, ValueError):
    """Also a ValueError, which scikit-learn expects of a two-class estimator."""


@dataclass(frozen=True, order=True)
class _Split:
    cost: float
    node: int
    feature: int
    threshold: float


class ADTree(Classifier):
    """Freund and Mason's alternating decision tree, searching all paths in every round.

    Node 0 is the root. Split i divides node `parents_[i]` into nodes 2i + 1 and 2i + 2.
    """

    def __init__(self, rounds: int = 10) -> None:
        self.rounds = rounds

    def _fit(self, X: Floats, y: Integers) -> None:
        if len(self.classes_) > 2:
            raise TooManyClassesError(
                f"Only binary classification is supported. The classifier 'adtree' was given "
                f"{len(self.classes_)} classes; 'nbtree' and 'random-forest' take any number."
            )
        columns, positive, weights = list(sort_in_batches(X)), y == 1, np.ones(len(y))
        nodes = [np.ones(len(y), dtype=bool)]
        values = [_boost(nodes[0], positive, weights)]
        splits: list[_Split] = []
        while len(splits) < self.rounds and (
            split := _best_split(columns, nodes, positive, weights)
        ):
            splits.append(split)
            nodes += _children(nodes[split.node], X[:, split.feature], split.threshold)
            values += [_boost(child, positive, weights) for child in nodes[-2:]]
        self.parents_ = np.array([split.node for split in splits])
        self.features_ = np.array([split.feature for split in splits])
        self.thresholds_ = np.array([split.threshold for split in splits])
        self.values_ = np.array(values)

    def _probabilities(self, X: Floats) -> Floats:
        nodes = [np.ones(len(X), dtype=bool)]
        for parent, feature, threshold in zip(
            self.parents_, self.features_, self.thresholds_, strict=True
        ):
            nodes += _children(nodes[parent], X[:, feature], threshold)
        return binary_probabilities((self.values_[:, None] * nodes).sum(axis=0))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _children(node: Mask, values: Floats, threshold: float) -> list[Mask]:
    below = values < np.float64(threshold)
    return [node & below, node & ~below]


def _boost(node: Mask, positive: Mask, weights: Floats) -> float:
    """The node's value. Reweights its rows in place."""
    value = 0.5 * np.log(
        (weights[node & positive].sum() + 1) / (weights[node & ~positive].sum() + 1)
    )
    weights[node] *= np.exp(np.where(positive[node], -value, value))
    return float(value)


def _best_split(
    columns: list[SortedColumns], nodes: list[Mask], positive: Mask, weights: Floats
) -> _Split | None:
    by_class = np.array([weights * positive, weights * ~positive])
    best = _Split(np.inf, 0, 0, 0.0)
    for index, node in enumerate(nodes):
        outside = weights[~node].sum()
        if outside >= best.cost or positive[node].all() or not positive[node].any():
            continue
        first = 0
        for batch in columns:
            cost, feature, threshold = _cheapest_cut(batch.where(node), by_class)
            best = min(best, _Split(cost + outside, index, first + feature, threshold))
            first += len(batch.rows)
    return best if np.isfinite(best.cost) else None


def _cheapest_cut(columns: SortedColumns, by_class: Floats) -> tuple[float, int, float]:
    running = by_class.take(columns.rows, axis=1).cumsum(axis=2)
    below = running[..., :-1] + 1
    above = running[..., -1:] + 2 - below
    costs = np.sqrt(below[0] * below[1]) + np.sqrt(above[0] * above[1])
    costs[columns.values[:, 1:] == columns.values[:, :-1]] = np.inf
    feature, position = divmod(int(costs.argmin()), costs.shape[1])
    threshold = columns.values[feature, position : position + 2].mean(dtype=np.float64)
    return 2 * float(costs[feature, position]), feature, float(threshold)
