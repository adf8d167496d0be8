"""What the classifiers have in common."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from covidscreen.errors import RecipeError

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

FLOAT_TYPES = (np.float64, np.float32)


class Classifier(ClassifierMixin, BaseEstimator):
    """Validates input and numbers the classes 0..K-1 for `_fit` and `_probabilities`."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        features, labels, self.classes_ = validate_training_data(self, X, y)
        self._fit(features, labels)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        return self._probabilities(validate_features(self, X)).astype(np.float64, copy=False)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _fit(self, X: Floats, y: Integers) -> None:
        raise NotImplementedError

    def _probabilities(self, X: Floats) -> Floats:
        raise NotImplementedError


def validate_training_data(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike | None
) -> tuple[Floats, Integers, NDArray[Any]]:
    """The features, the labels numbered from 0, and the classes."""
    features, y = validate_data(estimator, X, y, dtype=FLOAT_TYPES)
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"{type(estimator).__name__} cannot learn from one class.")
    return features, labels, classes


def validate_features(estimator: BaseEstimator, X: ArrayLike) -> Floats:
    check_is_fitted(estimator)
    features: Floats = validate_data(estimator, X, dtype=FLOAT_TYPES, reset=False)
    return features


def split_blocks(X: Floats, blocks: Sequence[int] | None) -> list[Floats]:
    """Each backbone's columns. Without `blocks`, all columns are one backbone's."""
    if blocks is None:
        return [X]
    if sum(blocks) != X.shape[1]:
        raise RecipeError(
            f"The backbones give {sum(blocks)} features, but the data has {X.shape[1]}."
        )
    return [X[:, start:stop] for start, stop in pairwise([0, *accumulate(blocks)])]


def normalise_scores(scores: Floats) -> Floats:
    """The softmax of each row, in double precision so that confident rows stay distinct."""
    return np.asarray(softmax(scores.astype(np.float64), axis=1))


def binary_probabilities(log_odds: Floats) -> Floats:
    return normalise_scores(np.column_stack([np.zeros_like(log_odds), log_odds]))


def decision_probabilities(decisions: Floats) -> Floats:
    """Squashes a scikit-learn decision function, which has one column only for two classes."""
    return binary_probabilities(decisions) if decisions.ndim == 1 else normalise_scores(decisions)
