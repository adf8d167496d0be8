"""The reducers and classifiers that a recipe can name, and their settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    create_model,
)
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from covidscreen.errors import RecipeError
from covidscreen.learning.estimators.bayes import BayesNet, NaiveBayes
from covidscreen.learning.estimators.boosting import AdaBoostM1, ADTree
from covidscreen.learning.estimators.fusion import MeanSoftmax
from covidscreen.learning.estimators.nbtree import NBTree
from covidscreen.learning.estimators.pca import BlockPCA, ForwardPCA
from covidscreen.learning.estimators.selection.selector import CfsSelector
from covidscreen.learning.estimators.standard import Logistic, NearestNeighbors, RandomForest
from covidscreen.learning.estimators.svm import KernelSVM

_STRICT = ConfigDict(strict=True, allow_inf_nan=False)
_Folds = Annotated[int, Field(ge=2)]


@dataclass(frozen=True)
class _Kind:
    """`build` gets the settings that were given, so each default is written once, in it."""

    build: Callable[..., BaseEstimator]
    settings: Mapping[str, Any]
    needs: tuple[str, ...] = ()


def _weka_logistic(ridge: float = 1e-8) -> BaseEstimator:
    return Logistic(C=1 / (2 * ridge), floor=False)


def _cfs(search: str = "subset-size", **settings: Any) -> BaseEstimator:
    own = {
        "subset-size": ("candidates", "folds", "fold_seed", "size_evaluator"),
        "best-first": ("patience",),
        "greedy": (),
    }[search]
    _refuse_unused(settings, ("locally_predictive", *own), f"The search {search!r}")
    return CfsSelector(search, **settings)


def _pca_per_backbone(
    blocks: tuple[int, ...],
    random_state: int,
    components: int | Sequence[int] | Literal["forward"] = 50,
    **settings: int,
) -> BaseEstimator:
    if components == "forward":
        return ForwardPCA(blocks, random_state=random_state, **settings)
    _refuse_unused(settings, ("components",), "PCA with a fixed number of components")
    if not isinstance(components, int) and len(components) != len(blocks):
        raise RecipeError(
            f"The reducer 'pca-per-backbone' has {len(components)} numbers of components for "
            f'{len(blocks)} backbones. Give one for each, one for all, or "forward".'
        )
    return BlockPCA(components, blocks, random_state)


def _refuse_unused(settings: Mapping[str, Any], allowed: Sequence[str], subject: str) -> None:
    if unused := [name for name in settings if name not in allowed]:
        choices = ", ".join(allowed) or "none"
        raise RecipeError(f"{subject} does not use {', '.join(unused)}. Its settings: {choices}.")


_SEED = ("random_state",)
_CLASSIFIERS = {
    "logistic": _Kind(Logistic, {"C": PositiveFloat, "floor": bool}, ("blocks",)),
    "weka-logistic": _Kind(_weka_logistic, {"ridge": PositiveFloat}),
    "bayesnet": _Kind(
        BayesNet, {"alpha": PositiveFloat, "max_parents": Annotated[int, Field(ge=1, le=5)]}
    ),
    "naive-bayes": _Kind(NaiveBayes, {}),
    "linear-svm": _Kind(
        partial(KernelSVM, "linear", gamma=1.0, min_max=True), {"C": PositiveFloat}
    ),
    "cubic-svm": _Kind(partial(KernelSVM, "cubic"), {"C": PositiveFloat, "gamma": PositiveFloat}),
    "svm": _Kind(
        KernelSVM,
        {
            "kernel": Literal["linear", "quadratic", "cubic", "rbf"],
            "C": PositiveFloat,
            "gamma": PositiveFloat,
        },
    ),
    "adaboost": _Kind(AdaBoostM1, {"rounds": PositiveInt}, _SEED),
    "random-forest": _Kind(RandomForest, {"trees": PositiveInt}, _SEED),
    "adtree": _Kind(ADTree, {"rounds": PositiveInt}),
    "nbtree": _Kind(NBTree, {"candidates": PositiveInt}),
    "decision-tree": _Kind(
        DecisionTreeClassifier, {"max_depth": PositiveInt, "min_samples_leaf": PositiveInt}, _SEED
    ),
    "knn": _Kind(NearestNeighbors, {"neighbors": PositiveInt}),
    "softmax": _Kind(MeanSoftmax, {}, ("blocks",)),
}
_REDUCERS = {
    "none": _Kind(FunctionTransformer, {}),
    "cfs": _Kind(
        _cfs,
        {
            "search": Literal["subset-size", "best-first", "greedy"],
            "locally_predictive": bool,
            "candidates": PositiveInt,
            "folds": _Folds,
            "fold_seed": NonNegativeInt,
            "size_evaluator": Literal["svm", "cfs"],
            "patience": PositiveInt,
        },
    ),
    "pca": _Kind(BlockPCA, {"components": PositiveInt}, _SEED),
    "pca-per-backbone": _Kind(
        _pca_per_backbone,
        {
            "components": PositiveInt | list[PositiveInt] | Literal["forward"],
            "step": PositiveInt,
            "max_components": PositiveInt,
            "folds": _Folds,
        },
        ("blocks", *_SEED),
    ),
}
CLASSIFIERS = tuple(_CLASSIFIERS)
REDUCERS = tuple(_REDUCERS)


def make_classifier(
    kind: str, settings: Mapping[str, Any], *, blocks: Sequence[int], seed: int
) -> BaseEstimator:
    """An unfitted classifier. `blocks` are the widths of each backbone's columns."""
    return _make("classifier", _CLASSIFIERS, kind, settings, blocks, seed)


def make_reducer(
    kind: str, settings: Mapping[str, Any], *, blocks: Sequence[int], seed: int
) -> BaseEstimator:
    """An unfitted reducer. `blocks` are the widths of each backbone's columns."""
    return _make("reducer", _REDUCERS, kind, settings, blocks, seed)


def _make(
    role: str,
    kinds: Mapping[str, _Kind],
    name: str,
    settings: Mapping[str, Any],
    blocks: Sequence[int],
    seed: int,
) -> BaseEstimator:
    if name not in kinds:
        raise RecipeError(f"Unknown {role} {name!r}. Choose from: {', '.join(kinds)}.")
    kind = kinds[name]
    context = {"blocks": tuple(map(int, blocks)), "random_state": seed}
    checked = _check(settings, kind.settings, f"The {role} {name!r}")
    return kind.build(**checked, **{need: context[need] for need in kind.needs})


def _check(settings: Mapping[str, Any], types: Mapping[str, Any], subject: str) -> dict[str, Any]:
    _refuse_unused(settings, list(types), subject)
    fields: dict[str, Any] = {name: (types[name], ...) for name in settings}
    try:
        return dict(create_model("Settings", __config__=_STRICT, **fields)(**settings))
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        rules = [each["msg"] for each in error.errors() if each["loc"][0] == name]
        raise RecipeError(
            f"{subject} cannot have {name} = {settings[name]!r}. {'; or: '.join(rules)}."
        ) from error
