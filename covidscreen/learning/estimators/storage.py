"""Fitted estimators as bytes, without pickle."""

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


def dump_estimator(estimator: BaseEstimator) -> bytes:
    import skops.io  # It imports all of scikit-learn, which most runs do not need.

    return bytes(skops.io.dumps(estimator))


def load_estimator(data: bytes) -> BaseEstimator:
    import skops.io
    from skops.io.exceptions import UntrustedTypesFoundException

    try:
        estimator = skops.io.loads(data, trusted=list(TRUSTED_TYPES))
    except UntrustedTypesFoundException as error:
        raise ModelError(
            "The saved estimator holds types that covidscreen does not load.", str(error)
        ) from error
    except Exception as error:  # Damage can surface as any error of zip, JSON, NumPy or skops.
        raise ModelError("The saved estimator is damaged.", repr(error)) from error
    if not isinstance(estimator, BaseEstimator):
        raise ModelError("The saved file holds no estimator.", type(estimator).__name__)
    return estimator
