"""CFS as a scikit-learn selector."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from covidscreen.learning.estimators.base import Floats, Integers, Mask, validate_training_data
from covidscreen.learning.estimators.selection.merit import CfsMerit, Subset
from covidscreen.learning.estimators.selection.searches import best_first, climb, greedy, grow
from covidscreen.learning.estimators.selection.subset_size import best_size


class CfsSelector(SelectorMixin, BaseEstimator):
    """Keeps features that predict the class and not each other; at least one.

    `searched_` holds the search's own choice, before the locally predictive features are added.
    """

    def __init__(
        self,
        search: str = "subset-size",
        *,
        locally_predictive: bool = True,
        candidates: int = 50,
        folds: int = 5,
        fold_seed: int = 3,
        size_evaluator: str = "svm",
        patience: int = 5,
    ) -> None:
        self.search = search
        self.locally_predictive = locally_predictive
        self.candidates = candidates
        self.folds = folds
        self.fold_seed = fold_seed
        self.size_evaluator = size_evaluator
        self.patience = patience

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        features, labels, _ = validate_training_data(self, X, y)
        merit = CfsMerit(features, labels)
        found = self._search(merit, features, labels)
        selected = merit.add_locally_predictive(found) if self.locally_predictive else found
        self.searched_ = np.array(found, dtype=np.intp)
        self.support_ = np.isin(merit.features, selected or merit.ranking()[:1])
        return self

    def _search(self, merit: CfsMerit, X: Floats, y: Integers) -> Subset:
        if self.search == "greedy":
            return greedy(merit)
        if self.search == "best-first":
            return best_first(merit, self.patience)
        if self.search != "subset-size":
            raise ValueError(f"Unknown search {self.search!r}.")
        pool = merit.ranking()[: self.candidates]
        size = best_size(X[:, pool], y, self.size_evaluator, self.folds, self.fold_seed)
        return grow(merit, pool, (), size) if size else climb(merit, pool)

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
