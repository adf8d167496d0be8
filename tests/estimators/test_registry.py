import io
import zipfile
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from covidscreen.errors import ModelError, RecipeError
from covidscreen.learning.estimators import (
    CLASSIFIERS,
    REDUCERS,
    PerBackbone,
    dump_estimator,
    load_estimator,
    make_classifier,
    make_reducer,
)
from covidscreen.learning.estimators.pca import BlockPCA, ForwardPCA
from covidscreen.learning.estimators.selection.selector import CfsSelector
from tests.estimators.features import network_like

LEARNERS = [kind for kind in CLASSIFIERS if kind != "softmax"]
BLOCKS = (12, 8)


def classifier(kind, **options):
    few_trees = {"trees": 10} if kind == "random-forest" else {}
    return make_classifier(kind, few_trees | options, blocks=BLOCKS, seed=0)


def reducer(kind, **options):
    return make_reducer(kind, options, blocks=BLOCKS, seed=0)


def assert_round_trips(estimator, X):
    probabilities = estimator.predict_proba(X)
    assert probabilities.dtype == np.float64
    loaded = load_estimator(dump_estimator(estimator))
    np.testing.assert_array_equal(loaded.predict_proba(X), probabilities)


@pytest.mark.parametrize("reducer_kind", REDUCERS)
@pytest.mark.parametrize("kind", LEARNERS)
def test_every_pair_learns_and_round_trips(reducer_kind, kind):
    X, y = network_like(400, 20, separation=0.9)
    pipeline = make_pipeline(reducer(reducer_kind), classifier(kind)).fit(X[:200], y[:200])
    assert pipeline.score(X[200:], y[200:]) > 0.75
    assert_round_trips(pipeline, X[200:])


def test_the_remaining_types_round_trip():
    X, y = network_like(300, 20, classes=3)
    forward = reducer("pca-per-backbone", components="forward", step=4)
    for estimator in (
        PerBackbone(classifier("logistic"), BLOCKS),
        make_pipeline(forward, classifier("cubic-svm")),
        classifier("bayesnet", max_parents=3),
        classifier("nbtree"),
    ):
        assert_round_trips(estimator.fit(X, y), X)
    softmax = make_classifier("softmax", {}, blocks=[3, 3], seed=0)
    assert_round_trips(softmax.fit(X[:, :6], y), X[:, :6])


@pytest.mark.parametrize("kind", [kind for kind in LEARNERS if kind != "adtree"])
def test_three_classes_and_the_same_seed(kind):
    X, y = network_like(150, 20, classes=3, separation=1.5)
    first, second = (classifier(kind).fit(X, y).predict_proba(X) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert np.mean(first.argmax(axis=1) == y) > 0.6


@st.composite
def awkward_data(draw):
    """Few rows, rare classes, and constant, tied or repeated features."""
    y = np.array([0, 1, *draw(st.lists(st.integers(0, 1), max_size=40))])
    return draw(arrays(np.float32, (len(y), sum(BLOCKS)), elements=st.integers(-2, 2))), y


@pytest.mark.parametrize("kind", LEARNERS)
@settings(derandomize=True, deadline=None, max_examples=20)
@given(awkward_data())
def test_awkward_data_gives_probabilities(kind, data):
    X, y = data
    options = {"neighbors": 2} if kind == "knn" else {}
    probabilities = classifier(kind, **options).fit(X, y).predict_proba(X + 1)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in REDUCERS),
        ("cfs", {"search": "best-first"}),
        ("cfs", {"search": "greedy", "locally_predictive": False}),
        ("cfs", {"size_evaluator": "cfs"}),
        ("pca-per-backbone", {"components": "forward"}),
    ],
)
@settings(derandomize=True, deadline=None, max_examples=20)
@given(awkward_data())
def test_awkward_data_keeps_a_feature(kind, options, data):
    reduced = reducer(kind, **options).fit_transform(*data)
    assert reduced.shape[1] > 0
    assert reduced.dtype == np.float32
    assert np.isfinite(reduced).all()


@pytest.mark.parametrize(
    "estimator",
    [
        *(classifier(kind) for kind in LEARNERS if kind not in ("decision-tree", "weka-logistic")),
        classifier("bayesnet", max_parents=2),
        PerBackbone(classifier("naive-bayes")),
        *(CfsSelector(search) for search in ("subset-size", "best-first", "greedy")),
        BlockPCA(2),
        ForwardPCA(step=1, folds=2),
    ],
    ids=repr,
)
def test_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize(
    ("make", "kind", "options", "message"),
    [
        (classifier, "xgboost", {}, "Unknown classifier 'xgboost'. Choose from: logistic, "),
        (reducer, "lda", {}, "Choose from: none, cfs, pca"),
        (classifier, "logistic", {"c": 1}, "does not use c. Its settings: C"),
        (classifier, "naive-bayes", {"C": 1}, "Its settings: none"),
        (classifier, "logistic", {"C": 0}, "C = 0. Input should be greater than 0"),
        (classifier, "logistic", {"C": float("inf")}, "finite"),
        (classifier, "knn", {"neighbors": True}, "integer"),
        (classifier, "svm", {"kernel": "poly"}, "'linear', 'quadratic', 'cubic' or 'rbf'"),
        (reducer, "cfs", {"search": "greedy", "folds": 3}, "'greedy' does not use folds"),
        (reducer, "pca-per-backbone", {"components": "all"}, "integer.*list.*'forward'"),
        (reducer, "pca-per-backbone", {"components": [1, 2, 3]}, "3 numbers .* 2 backbones"),
        (reducer, "pca-per-backbone", {"step": 3}, "does not use step"),
    ],
)
def test_wrong_settings_are_refused_at_once(make, kind, options, message):
    with pytest.raises(RecipeError, match=message):
        make(kind, **options)


def test_foreign_types_are_not_loaded():
    with pytest.raises(ModelError, match=r"(?s)does not load.*fractions\.Fraction"):
        load_estimator(dump_estimator(FunctionTransformer(Fraction)))
    with pytest.raises(ModelError, match="no estimator"):
        load_estimator(dump_estimator([1, 2]))


def test_damaged_bytes_are_not_loaded():
    data = dump_estimator(classifier("logistic").fit(*network_like(20, 20)))
    empty_zip = io.BytesIO()
    zipfile.ZipFile(empty_zip, "w").close()
    for damaged in (b"", data[:-50], data.replace(b"NUMPY", b"DUMPY"), empty_zip.getvalue()):
        with pytest.raises(ModelError, match="damaged"):
            load_estimator(damaged)
