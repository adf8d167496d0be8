import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from covidscreen.errors import RecipeError
from covidscreen.learning.estimators import make_reducer
from covidscreen.learning.estimators.columns import sort_in_batches
from covidscreen.learning.estimators.discretize import mdl_cuts, to_bins
from covidscreen.learning.estimators.folds import weka_folds
from covidscreen.learning.estimators.selection.svm_batch import decisions, fit_svms
from covidscreen.learning.estimators.svm import MAX_SVM_ROWS
from tests.estimators.features import network_like


def reducer(kind, blocks, **options):
    return make_reducer(kind, options, blocks=blocks, seed=0)


def plain_mdl_cuts(x, y):
    """The definition, one cut at a time."""

    def bits(labels):
        return entropy(np.bincount(labels), base=2)

    def mixed(cut):
        return sum(side.mean() * bits(y[side]) for side in (x <= cut, x > cut))

    values = np.unique(x).astype(float)
    if len(values) == 1:
        return []
    cut = min((values[1:] + values[:-1]) / 2, key=mixed)
    low = x <= cut
    whole, lower, upper = (len(set(part)) * bits(part) for part in (y, y[low], y[~low]))
    cost = np.log2(len(x) - 1) + np.log2(3 ** len(set(y)) - 2) - (whole - lower - upper)
    if bits(y) - mixed(cut) <= max(0, cost / len(x)):
        return []
    return [*plain_mdl_cuts(x[low], y[low]), cut, *plain_mdl_cuts(x[~low], y[~low])]


@settings(derandomize=True, deadline=None, max_examples=15)
@given(rows=st.integers(4, 150), classes=st.integers(2, 4), seed=st.integers(0, 1000))
def test_mdl_follows_its_definition(rows, classes, seed):
    X, y = network_like(rows, 3, classes, seed, separation=4)
    X = X.round(1)
    for column, cuts in zip(X.T, mdl_cuts(sort_in_batches(X), y), strict=True):
        assert cuts[np.isfinite(cuts)].tolist() == plain_mdl_cuts(column, y)


def test_a_value_on_a_cut_is_in_the_lower_bin():
    bins = to_bins(np.array([[0.5, 9.0], [0.6, 9.0]]), np.array([[0.5], [np.inf]]))
    assert bins.tolist() == [[0, 0], [1, 0]]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1), st.integers(2, 10), st.integers(0, 99))
def test_folds_are_stratified(labels, folds, seed):
    y = np.array(labels)
    fold_of_row = weka_folds(y, folds, seed)
    for label in set(labels):
        assert np.ptp(np.bincount(fold_of_row[y == label], minlength=folds)) <= 1


@pytest.mark.parametrize("separation", [0.3, 3])
@pytest.mark.parametrize("shared", [2, 15])
def test_batched_svms_match_libsvm(shared, separation):
    X, y = network_like(400, shared + 5, separation=separation)
    X, signs = X / X.max(axis=0), (2 * y - 1).astype(np.float32)
    common = np.vstack([signs, X[:, :shared].T * signs])
    extra = X[:, shared:].T * signs
    ours = decisions(fit_svms(common, extra, np.zeros(shared + 1)), common, extra) * signs
    for index, found in enumerate(ours):
        columns = X[:, [*range(shared), shared + index]]
        expected = SVC(kernel="linear", tol=1e-6).fit(columns, y).decision_function(columns)
        np.testing.assert_allclose(found, expected, atol=0.1)


@pytest.mark.parametrize("search", ["subset-size", "best-first", "greedy"])
def test_cfs_drops_noise_and_constants(search):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 500)).astype(np.float32)
    X[:, :100] = 0
    y = (X[:, 250] + X[:, 499] > 0).astype(int)
    selector = reducer("cfs", [500], search=search, locally_predictive=False).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [250, 499]


def test_pca_per_backbone_joins_each_blocks_components():
    X, _ = network_like(80, 30)
    expected = np.hstack([PCA(3).fit_transform(X[:, :20]), PCA(5).fit_transform(X[:, 20:])])
    reduced = reducer("pca-per-backbone", [20, 10], components=[3, 5]).fit_transform(X)
    np.testing.assert_allclose(reduced, expected, atol=1e-3)


def test_components_are_capped_by_the_rank():
    X, _ = network_like(10, 40)
    assert reducer("pca", [40]).fit_transform(X).shape == (10, 9)
    assert reducer("pca", [40]).fit_transform(np.vstack([X, X])).shape == (20, 9)


def test_forward_choice_goes_on_while_it_helps():
    random = np.random.default_rng(0)
    y = np.arange(300) % 2
    X = random.normal(size=(300, 16)) * np.tile([9, 8, 2, 2, 0.5, 0.4, 0.3, 0.2], 2)
    X[:, 0] = 20 * y + random.normal(size=300)
    X[:, 10] = 5 * y + 0.1 * random.normal(size=300)
    forward = reducer("pca-per-backbone", [8, 8], components="forward", step=2)
    assert forward.fit(X, y).counts_ == [2, 4]


def test_forward_choice_does_not_reward_recognising_patients():
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 5)
    X = random.normal(size=(40, 30))[patients] + 0.01 * random.normal(size=(200, 30))
    forward = reducer("pca-per-backbone", [30], components="forward", step=2)
    by_image = forward.fit(X, patients % 2).counts_
    assert forward.fit(X, patients % 2, groups=patients).counts_ < by_image
    assert forward.fit(X, patients % 2, groups=patients % 2).counts_ == [2]


def test_forward_choice_refuses_too_many_rows():
    with pytest.raises(RecipeError, match="Give their number"):
        reducer("pca-per-backbone", [2], components="forward").fit(
            *network_like(MAX_SVM_ROWS + 1, 2)
        )
