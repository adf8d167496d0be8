"""From a classifier's output for each frame to one calibrated score for each study."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from scipy.optimize import minimize
from scipy.special import expit

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

TOP_SHARE = 0.25
_TINY = 1e-300
# Never negative: calibration must not turn a model that is wrong into one that looks right.
_LEAST_SLOPE = 1e-3


def log_odds(probabilities: Floats) -> Floats:
    """Of COVID-19, which is column 0. Keeps the order of probabilities that round to 1."""
    covid, rest = probabilities[:, 0], probabilities[:, 1:].sum(axis=1)
    return np.asarray(np.log(np.maximum(covid, _TINY)) - np.log(np.maximum(rest, _TINY)))


def top_weights(study: NDArray[Any], odds: Floats) -> Floats:
    """Each frame's weight in the mean of its study's top quarter. `study` counts from 0.

    The frame on the boundary counts in part, so that repeating every slice changes nothing.
    """
    order = np.lexsort((-odds, study))
    sizes = np.bincount(study)
    rank = np.empty(len(study))
    rank[order] = np.arange(len(study)) - (np.cumsum(sizes) - sizes)[study[order]]
    top = TOP_SHARE * sizes[study]
    return np.asarray(np.clip(top - rank, 0, 1) / top)


def study_log_odds(study: NDArray[Any], odds: Floats) -> Floats:
    return np.bincount(study, top_weights(study, odds) * odds).astype(np.float64)


def study_probabilities(study: NDArray[Any], probabilities: Floats) -> Floats:
    """The other classes share what COVID-19 leaves, as they do on the same top frames."""
    odds = log_odds(probabilities)
    weights, combined = top_weights(study, odds), study_log_odds(study, odds)
    rest = np.stack([np.bincount(study, weights * p) for p in probabilities[:, 1:].T], 1) + _TINY
    shares = rest / rest.sum(axis=1, keepdims=True)
    return np.column_stack([expit(combined), expit(-combined)[:, None] * shares])


class Calibration(BaseModel):
    """Platt scaling, and the held-out log-odds from which any threshold can be set."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    slope: float
    intercept: float
    positives: tuple[float, ...]
    negatives: tuple[float, ...]

    @classmethod
    def fit(cls, odds: Floats, covid: Flags) -> "Calibration":
        positives, negatives = np.sort(odds[covid]), np.sort(odds[~covid])
        # Platt's softened targets keep the slope finite when the classes do not overlap.
        targets = np.where(covid, 1 - 1 / (len(positives) + 2), 1 / (len(negatives) + 2))
        spread = float(odds.std()) or 1.0
        inputs = np.column_stack([odds / spread, np.ones(len(odds))])

        def loss(weights: Floats) -> tuple[float, Floats]:
            fitted = inputs @ weights
            value = np.logaddexp(0, fitted) - targets * fitted
            return float(value.mean()), inputs.T @ (expit(fitted) - targets) / len(odds)

        bounds = [(_LEAST_SLOPE, None), (None, None)]
        slope, intercept = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds).x
        return cls(
            slope=slope / spread,
            intercept=intercept,
            positives=tuple(positives),
            negatives=tuple(negatives),
        )

    def score(self, odds: Floats | float) -> Floats:
        return np.asarray(expit(self.slope * odds + self.intercept))

    def cut(self, sensitivity: float) -> float:
        """The log-odds that a new positive study reaches with at least this probability.

        Of n held-out positives it is the k-th lowest, where k / (n + 1) is the miss rate; with
        too few positives for that, the lowest.
        """
        misses = math.floor((1 - sensitivity) * (len(self.positives) + 1) + 1e-9)
        return self.positives[min(max(misses, 1), len(self.positives)) - 1]

    def threshold(self, sensitivity: float) -> float:
        return float(self.score(self.cut(sensitivity)))

    def supports(self, sensitivity: float) -> bool:
        return (1 - sensitivity) * (len(self.positives) + 1) + 1e-9 >= 1
