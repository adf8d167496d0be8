"""The reducers and classifiers that a recipe can name, and their settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.preprocessing import FunctionTransformer

from covidscreen.errors import RecipeError
from covidscreen.learning.estimators.fusion import MeanSoftmax
from covidscreen.learning.estimators.logistic import Logistic


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    def build(self, blocks: tuple[int, ...], seed: int) -> BaseEstimator:
        raise NotImplementedError


class _Logistic(Settings):
    C: PositiveFloat = 1.0

    def build(self, blocks: tuple[int, ...], seed: int) -> BaseEstimator:
        return Logistic(self.C)


class _Softmax(Settings):
    def build(self, blocks: tuple[int, ...], seed: int) -> BaseEstimator:
        return MeanSoftmax(blocks)


class _None(Settings):
    def build(self, blocks: tuple[int, ...], seed: int) -> BaseEstimator:
        return FunctionTransformer()


class _Pca(Settings):
    components: PositiveInt = 50

    def build(self, blocks: tuple[int, ...], seed: int) -> BaseEstimator:
        return PCA(self.components, random_state=seed)


_CLASSIFIERS: dict[str, type[Settings]] = {"logistic": _Logistic, "softmax": _Softmax}
_REDUCERS: dict[str, type[Settings]] = {"none": _None, "pca": _Pca}
CLASSIFIERS = tuple(_CLASSIFIERS)
REDUCERS = tuple(_REDUCERS)


def make_classifier(
    kind: str, settings: Mapping[str, Any], *, blocks: Sequence[int], seed: int
) -> BaseEstimator:
    """An unfitted classifier. `blocks` are the widths of each backbone's columns."""
    return _parse("classifier", _CLASSIFIERS, kind, settings).build(tuple(blocks), seed)


def make_reducer(
    kind: str, settings: Mapping[str, Any], *, blocks: Sequence[int], seed: int
) -> BaseEstimator:
    """An unfitted reducer. `blocks` are the widths of each backbone's columns."""
    return _parse("reducer", _REDUCERS, kind, settings).build(tuple(blocks), seed)


def _parse(
    role: str, kinds: Mapping[str, type[Settings]], kind: str, settings: Mapping[str, Any]
) -> Settings:
    if kind not in kinds:
        raise RecipeError(f"Unknown {role} {kind!r}. Choose from: {', '.join(kinds)}.")
    try:
        return kinds[kind].model_validate(dict(settings))
    except ValidationError as error:
        problems = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
        allowed = ", ".join(kinds[kind].model_fields) or "none"
        raise RecipeError(f"The {role} {kind!r}: {problems}. Its settings: {allowed}.") from error
