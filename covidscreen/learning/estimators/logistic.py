"""Logistic regression for wide, standardised features."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from covidscreen.learning.estimators.base import Classifier, Floats, Integers, normalise_scores


class Logistic(Classifier):
    """Standardises, then fits logistic regression with the L2 penalty |w|^2 / 2C."""

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def _fit(self, X: Floats, y: Integers) -> None:
        self.scaler_ = StandardScaler().fit(X)
        self.model_ = LogisticRegression(C=self.C, max_iter=5000).fit(self.scaler_.transform(X), y)

    def _probabilities(self, X: Floats) -> Floats:
        scores = self.model_.decision_function(self.scaler_.transform(X))
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        return normalise_scores(scores)
