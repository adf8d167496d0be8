"""Late fusion: classifiers that average one opinion from each backbone."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator, clone

from covidscreen.errors import RecipeError
from covidscreen.learning.estimators.base import (
    Classifier,
    Floats,
    Integers,
    normalise_scores,
    split_blocks,
)


class PerBackbone(Classifier):
    """Fits a clone of `estimator` on each block of columns and averages their probabilities."""

    def __init__(self, estimator: BaseEstimator, blocks: Sequence[int] | None = None) -> None:
        self.estimator = estimator
        self.blocks = blocks

    def _fit(self, X: Floats, y: Integers) -> None:
        self.estimators_ = [
            clone(self.estimator).fit(block, y) for block in split_blocks(X, self.blocks)
        ]

    def _probabilities(self, X: Floats) -> Floats:
        pairs = zip(self.estimators_, split_blocks(X, self.blocks), strict=True)
        return np.asarray(np.mean([each.predict_proba(block) for each, block in pairs], axis=0))


class MeanSoftmax(Classifier):
    """Learns nothing: averages the softmax of each block, which holds one logit a class."""

    def __init__(self, blocks: Sequence[int] | None = None) -> None:
        self.blocks = blocks

    def _fit(self, X: Floats, y: Integers) -> None:
        widths = [block.shape[1] for block in split_blocks(X, self.blocks)]
        if set(widths) != {len(self.classes_)}:
            raise RecipeError(
                f"The softmax classifier needs {len(self.classes_)} logits from each backbone, one "
                f"for each class, but they give {widths}. Use fine-tuned networks' logits."
            )

    def _probabilities(self, X: Floats) -> Floats:
        opinions = [normalise_scores(block) for block in split_blocks(X, self.blocks)]
        return np.asarray(np.mean(opinions, axis=0))
