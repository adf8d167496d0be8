"""Support vector machines whose kernel is one matrix product."""

import numpy as np
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils import gen_batches

from covidscreen.errors import RecipeError
from covidscreen.learning.estimators.base import (
    Classifier,
    Floats,
    Integers,
    decision_probabilities,
)

# The kernel matrix takes 8 bytes for each pair of rows: 1.8 GB at the limit.
MAX_SVM_ROWS = 15_000

_DEGREES = {"quadratic": 2, "cubic": 3}
_ROWS_IN_BATCH = 1024


def check_svm_rows(rows: int, user: str, remedy: str) -> None:
    if rows > MAX_SVM_ROWS:
        raise RecipeError(
            f"{user} takes at most {MAX_SVM_ROWS:,} training images, because its memory grows "
            f"with their square, and was given {rows:,}. {remedy}"
        )


class KernelSVM(Classifier):
    """Scales its input, then fits libsvm on a kernel matrix that BLAS computed.

    Kernels: linear is g x.z, quadratic and cubic are powers of 1 + g x.z, and rbf is
    exp(-g |x - z|^2). g is `gamma`, or 1 / features. Probabilities are uncalibrated: they are
    the logistic, or softmax, of the decision function.
    """

    def __init__(
        self,
        kernel: str = "rbf",
        C: float = 1.0,
        gamma: float | None = None,
        *,
        min_max: bool = False,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.min_max = min_max

    def check_rows(self, rows: int) -> None:
        check_svm_rows(rows, "An SVM", "Use the classifier 'logistic'.")

    def _fit(self, X: Floats, y: Integers) -> None:
        self.check_rows(len(X))
        self.scaler_ = (MinMaxScaler() if self.min_max else StandardScaler()).fit(X)
        scaled = self.scaler_.transform(X)
        self.machine_ = SVC(kernel="precomputed", C=self.C).fit(self._gram(scaled), y)
        self.support_vectors_ = scaled[self.machine_.support_]

    def _probabilities(self, X: Floats) -> Floats:
        decisions = [self._decide(X[rows]) for rows in gen_batches(len(X), _ROWS_IN_BATCH)]
        return decision_probabilities(np.concatenate(decisions))

    def _decide(self, X: Floats) -> Floats:
        # libsvm wants a column for every training row, but reads only the support vectors'.
        kernel = np.zeros((len(X), self.machine_.shape_fit_[0]))
        scaled = self.scaler_.transform(X)
        kernel[:, self.machine_.support_] = self._kernel(scaled, self.support_vectors_)
        return np.asarray(self.machine_.decision_function(kernel))

    def _gram(self, X: Floats) -> Floats:
        """Computes the lower half, a band at a time, and mirrors it."""
        gram = np.empty((len(X), len(X)))
        for band in gen_batches(len(X), _ROWS_IN_BATCH):
            values = self._kernel(X[band], X[: band.stop])
            gram[band, : band.stop], gram[: band.stop, band] = values, values.T
        return gram

    def _kernel(self, left: Floats, right: Floats) -> Floats:
        gamma = self.gamma or 1 / left.shape[1]
        products = (left @ right.T).astype(np.float64)
        if self.kernel == "linear":
            return gamma * products
        if self.kernel == "rbf":
            distances = np.vecdot(left, left)[:, None] - 2 * products + np.vecdot(right, right)
            return np.asarray(np.exp(-gamma * np.maximum(distances, 0)))
        return np.asarray((1 + gamma * products) ** _DEGREES[self.kernel])
