import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from covidscreen.learning.estimators import make_classifier, make_reducer
from covidscreen.learning.estimators.columns import sort_in_batches
from covidscreen.learning.estimators.discretize import mdl_cuts, to_bins
from covidscreen.learning.estimators.folds import weka_folds
from tests.estimators.features import network_like
from tests.support.weka import (
    needs_weka,
    weka_accuracy,
    weka_bins,
    weka_probabilities,
    weka_selection,
    write_arff,
)

pytestmark = needs_weka


class Sample:
    def __init__(self, folder, rows, width, **options):
        X, y = network_like(rows + 1000, width, **options)
        self.X, self.y, self.test_X, self.test_y = X[:rows], y[:rows], X[rows:], y[rows:]
        self.arff = write_arff(folder / "train.arff", self.X, self.y)
        self.test_arff = write_arff(folder / "test.arff", self.test_X, self.test_y)

    def selection(self, **settings):
        selector = make_reducer("cfs", settings, blocks=[self.X.shape[1]], seed=0)
        return selector.fit(self.X, self.y).get_support(indices=True).tolist()

    def probabilities(self, kind, **settings):
        classifier = make_classifier(kind, settings, blocks=[self.X.shape[1]], seed=0)
        return classifier.fit(self.X, self.y).predict_proba(self.test_X)

    def weka(self, classifier, *options):
        return weka_probabilities(classifier, self.arff, self.test_arff, *options)

    def accuracy(self, probabilities):
        return np.mean(probabilities.argmax(axis=1) == self.test_y)


SAMPLES = {
    "two-classes-with-ties": {"seed": 0},
    "three-classes-with-ties": {"seed": 1, "classes": 3},
    "logits": {"seed": 2, "relu": False},
}


@pytest.fixture(scope="module", params=SAMPLES)
def sample(request, tmp_path_factory):
    return Sample(tmp_path_factory.mktemp("weka"), 300, 70, **SAMPLES[request.param])


@pytest.mark.parametrize("count_candidates", [False, True])
def test_bins_are_the_same(sample, count_candidates):
    cuts = mdl_cuts(sort_in_batches(sample.X), sample.y, count_candidates=count_candidates)
    np.testing.assert_array_equal(to_bins(sample.X, cuts), weka_bins(sample.arff, count_candidates))


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize(
    ("search", "settings"),
    [
        ("greedy", {"search": "greedy"}),
        ("best-first", {"search": "best-first"}),
        ("subset-size-by-cfs", {"size_evaluator": "cfs"}),
    ],
)
def test_selections_are_the_same(sample, search, settings, local):
    expected = weka_selection(sample.arff, search, local)
    assert sample.selection(locally_predictive=local, **settings) == expected


@pytest.mark.slow
def test_selections_sized_by_the_svm_overlap(sample):
    # One training row on the other side of a solver's tolerance can change the size.
    ours, theirs = set(sample.selection()), set(weka_selection(sample.arff, "subset-size"))
    assert len(ours & theirs) / len(ours | theirs) > 0.75


@pytest.mark.parametrize("parents", [1, 2, 3])
def test_bayesnet_probabilities(sample, parents):
    net = "weka.classifiers.bayes.net"
    search = f"-D -Q {net}.search.local.K2 -- -P {parents} -S BAYES"
    options = f"{search} -E {net}.estimate.SimpleEstimator -- -A 0.3".split()
    ours = sample.probabilities("bayesnet", max_parents=parents)
    np.testing.assert_allclose(ours, sample.weka("bayes.BayesNet", *options), rtol=0, atol=0.001)


def test_adaboost_probabilities(sample):
    theirs = sample.weka("meta.AdaBoostM1")
    np.testing.assert_allclose(sample.probabilities("adaboost"), theirs, rtol=0, atol=0.001)


def test_naive_bayes_probabilities(sample):
    # They part on the few rows with a value far out in a class's upper tail.
    gaps = np.abs(sample.probabilities("naive-bayes") - sample.weka("bayes.NaiveBayes"))
    assert np.mean(gaps.max(axis=1) < 0.001) > 0.98


def test_linear_svm_predictions(sample):
    ours, theirs = sample.probabilities("linear-svm"), sample.weka("functions.SMO")
    assert np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1)) > 0.98


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_probabilities_where_classes_overlap(tmp_path, classes):
    sample = Sample(tmp_path, 500, 10, classes=classes)
    theirs = sample.weka("functions.Logistic")
    np.testing.assert_allclose(sample.probabilities("weka-logistic"), theirs, rtol=0, atol=0.005)


@pytest.mark.parametrize("relu", [False, True])
def test_adtree_probabilities(tmp_path, relu):
    sample = Sample(tmp_path, 400, 200, relu=relu)
    theirs = sample.weka("trees.ADTree")
    np.testing.assert_allclose(sample.probabilities("adtree"), theirs, rtol=0, atol=0.001)


@pytest.mark.slow
def test_nbtree_cross_validated_accuracy(tmp_path):
    # One error more or less changes a split, so single sets differ from Weka's either way.
    public = [load(return_X_y=True) for load in (load_breast_cancer, load_wine, load_iris)]
    generated = [network_like(400, 20, 2 + seed % 2, seed) for seed in range(3)]
    gaps = []
    for X, y in public + generated:
        nbtree = make_classifier("nbtree", {}, blocks=[X.shape[1]], seed=0)
        predicted = cross_val_predict(nbtree, X, y, cv=PredefinedSplit(weka_folds(y, 10, seed=1)))
        theirs = weka_accuracy("trees.NBTree", write_arff(tmp_path / "data.arff", X, y))
        gaps.append(abs(np.mean(predicted == y) - theirs))
    assert np.mean(gaps) < 0.02
