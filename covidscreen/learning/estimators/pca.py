"""Principal components of each backbone's features."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from covidscreen.learning.estimators.base import (
    FLOAT_TYPES,
    Floats,
    Integers,
    split_blocks,
    validate_features,
    validate_training_data,
)
from covidscreen.learning.estimators.svm import KernelSVM, check_svm_rows

_Fold = tuple[Integers, Integers]

# Below this share of the first component's variance is rounding error, which a classifier
# that standardises would blow up.
_NEGLIGIBLE_VARIANCE = 1e-7


class BlockPCA(TransformerMixin, BaseEstimator):
    """Replaces each block of columns by its leading principal components.

    `counts_` holds the numbers kept, which the rank of the data may cap.
    """

    def __init__(
        self,
        components: int | Sequence[int] = 50,
        blocks: Sequence[int] | None = None,
        random_state: int = 0,
    ) -> None:
        self.components = components
        self.blocks = blocks
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        features = validate_data(self, X, dtype=FLOAT_TYPES, ensure_min_samples=2)
        blocks = split_blocks(features, self.blocks)
        return self._fit_blocks(blocks, np.broadcast_to(self.components, len(blocks)).tolist())

    def transform(self, X: ArrayLike) -> Floats:
        blocks = split_blocks(validate_features(self, X), self.blocks)
        parts = zip(blocks, self.means_, self.axes_, strict=True)
        return np.hstack([(block - mean) @ axes.T for block, mean, axes in parts])

    def _fit_blocks(self, blocks: list[Floats], counts: list[int]) -> Self:
        self.means_ = [block.mean(axis=0) for block in blocks]
        self.axes_ = [self._axes(*each) for each in zip(blocks, counts, strict=True)]
        self.counts_ = [len(axes) for axes in self.axes_]
        return self

    def _axes(self, X: Floats, count: int) -> Floats:
        pca = PCA(min(count, len(X) - 1, X.shape[1]), random_state=self.random_state)
        with np.errstate(invalid="ignore"):  # Constant features have no variance to share out.
            variances = pca.fit(X).explained_variance_
        rank = np.count_nonzero(variances > variances[0] * _NEGLIGIBLE_VARIANCE)
        return np.ascontiguousarray(pca.components_[: max(rank, 1)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class ForwardPCA(BlockPCA):
    """Gives each block `step` more components while a cubic SVM's cross-validation improves."""

    def __init__(
        self,
        blocks: Sequence[int] | None = None,
        step: int = 50,
        max_components: int = 500,
        folds: int = 5,
        random_state: int = 0,
    ) -> None:
        self.blocks = blocks
        self.step = step
        self.max_components = max_components
        self.folds = folds
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Rows of one group, such as a patient, stay on one side of each inner fold."""
        features, labels, _ = validate_training_data(self, X, y)
        self.check_rows(len(labels))
        folds = self._inner_folds(labels, np.arange(len(labels)) if groups is None else groups)
        blocks = split_blocks(features, self.blocks)
        return self._fit_blocks(blocks, [self._choose(block, labels, folds) for block in blocks])

    def check_rows(self, rows: int) -> None:
        check_svm_rows(rows, "The SVM that chooses PCA's components", "Give their number.")

    def _inner_folds(self, y: Integers, groups: ArrayLike) -> list[_Fold]:
        count = min(self.folds, len(np.unique(groups)), np.bincount(y).min())
        if count < 2:
            return []
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=self.random_state)
        folds = splitter.split(y, y, groups)
        return [(train, test) for train, test in folds if len(test) and len(set(y[train])) > 1]

    def _choose(self, X: Floats, y: Integers, folds: list[_Fold]) -> int:
        chosen, most_correct = min(self.step, self.max_components), -1
        pca = BlockPCA(self.max_components, random_state=self.random_state)
        projections = [pca.fit(X[train]).transform(X) for train, _ in folds]
        available = min((each.shape[1] for each in projections), default=chosen)
        for count in (*range(self.step, available, self.step), available):
            correct = sum(
                _correct(each[:, :count], y, *fold)
                for each, fold in zip(projections, folds, strict=True)
            )
            if correct <= most_correct:
                break
            chosen, most_correct = count, correct
        return chosen

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _correct(X: Floats, y: Integers, train: Integers, test: Integers) -> int:
    return int((KernelSVM("cubic").fit(X[train], y[train]).predict(X[test]) == y[test]).sum())
