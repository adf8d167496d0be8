"""Fitted estimators as bytes, without pickle."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from sklearn.base import BaseEstimator

from covidscreen.errors import ModelError

_OWN_TYPES = (
    "bayes.BayesNet",
    "bayes.BinnedNetwork",
    "bayes.NaiveBayes",
    "boosting.ADTree",
    "boosting.AdaBoostM1",
    "fusion.MeanSoftmax",
    "fusion.PerBackbone",
    "nbtree.Branch",
    "nbtree.NBTree",
    "pca.BlockPCA",
    "pca.ForwardPCA",
    "selection.selector.CfsSelector",
    "standard.Logistic",
    "standard.NearestNeighbors",
    "standard.RandomForest",
    "svm.KernelSVM",
)
# Besides these, skops trusts only plain containers, arrays and scikit-learn's own estimators.
TRUSTED_TYPES = (
    *(f"covidscreen.learning.estimators.{name}" for name in _OWN_TYPES),
    "numpy.dtype",
    "sklearn.tree._tree.Tree",
)


_ARRAY_ADAPTERS = [f"sklearn.externals.array_api_compat.{name}" for name in ("torch", "dask")]


@cache
def _skops() -> Any:
    """skops walks all of scikit-learn, whose adapters would spend a second importing libraries."""
    blocked = [name for name in _ARRAY_ADAPTERS if sys.modules.setdefault(name, None) is None]  # type: ignore[arg-type]
    try:
        return import_module("skops.io")
    finally:
        for name in blocked:
            sys.modules.pop(name, None)


def dump_estimator(estimator: BaseEstimator) -> bytes:
    return bytes(_skops().dumps(estimator))


def load_estimator(data: bytes) -> BaseEstimator:
    skops = _skops()
    try:
        estimator = skops.loads(data, trusted=list(TRUSTED_TYPES))
    except skops.exceptions.UntrustedTypesFoundException as error:
        raise ModelError(
            "The saved estimator holds types that covidscreen does not load.", str(error)
        ) from error
    except Exception as error:  # Damage can surface as any error of zip, JSON, NumPy or skops.
        raise ModelError("The saved estimator is damaged.", repr(error)) from error
    if not isinstance(estimator, BaseEstimator):
        raise ModelError("The saved file holds no estimator.", type(estimator).__name__)
    return estimator
