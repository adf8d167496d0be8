"""Reducers and classifiers, as scikit-learn estimators that a recipe names."""

from covidscreen.learning.estimators.fusion import PerBackbone
from covidscreen.learning.estimators.registry import (
    CLASSIFIERS,
    REDUCERS,
    make_classifier,
    make_reducer,
)
from covidscreen.learning.estimators.storage import dump_estimator, load_estimator

__all__ = [
    "CLASSIFIERS",
    "REDUCERS",
    "PerBackbone",
    "dump_estimator",
    "load_estimator",
    "make_classifier",
    "make_reducer",
]
