"""Fitted estimators as bytes, without pickle."""

from sklearn.base import BaseEstimator

_TRUSTED = [
    f"covidscreen.learning.estimators.{name}"
    for name in ("fusion.MeanSoftmax", "fusion.PerBackbone", "logistic.Logistic")
] + ["numpy.dtype"]


def dump_estimator(estimator: BaseEstimator) -> bytes:
    import skops.io

    return bytes(skops.io.dumps(estimator))


def load_estimator(data: bytes) -> BaseEstimator:
    import skops.io

    return skops.io.loads(data, trusted=_TRUSTED)
