import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.spatial.distance import cdist

from covidscreen.errors import InputError
from covidscreen.learning.optimizers import OPTIMIZERS, search
from covidscreen.learning.optimizers.pareto import Archive, pareto_front


def zdt1(points):
    g = 1 + 9 * points[:, 1:].mean(axis=1)
    return np.column_stack([points[:, 0], g * (1 - np.sqrt(points[:, 0] / g))])


def zdt1_igd(name, seed):
    """The mean distance from 200 points of the true front to the front found."""
    result = search(name, zdt1, dimensions=6, budget=200 * 100, population=200, seed=seed)
    first = np.linspace(0, 1, 200)
    truth = np.column_stack([first, 1 - np.sqrt(first)])
    return cdist(truth, result.objectives[result.front]).min(axis=1).mean()


def bowl(points):
    return ((points - 0.3) ** 2).sum(axis=1, keepdims=True)


def tied(points):
    """Like error rates on a small validation set: few values, one of them constant."""
    return np.column_stack([points[:, 0].round(1), 1 - points[:, -1].round(), points[:, 0] * 0])


def constant(points):
    return np.ones((len(points), 3))


@pytest.mark.parametrize("seed", range(3))
def test_mogoa_finds_the_front_of_zdt1(seed):
    assert zdt1_igd("mogoa", seed) < 0.05


def test_random_search_does_not():
    assert zdt1_igd("random", 0) > 0.2


@pytest.mark.parametrize("name", OPTIMIZERS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    objective=st.sampled_from([bowl, tied, constant]),
    dimensions=st.integers(1, 7),
    budget=st.integers(1, 60),
    population=st.integers(1, 12),
    seed=st.integers(0, 100),
)
def test_a_search_keeps_its_budget_and_replays(name, objective, **task):
    batches = []

    def evaluate(points):
        batches.append(points)
        return objective(points)

    def replay(points):
        np.testing.assert_array_equal(points, batches.pop(0))
        return objective(points)

    result = search(name, evaluate, **task)
    np.testing.assert_array_equal(result.points, np.vstack(batches))
    np.testing.assert_array_equal(result.objectives, objective(result.points))
    assert len(result.points) <= task["budget"]
    assert len(result.points) == task["budget"] or name == "grid"
    assert result.points.shape[1] == task["dimensions"]
    assert ((result.points >= 0) & (result.points <= 1)).all()
    search(name, replay, **task)
    assert not batches


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("objective", [tied, constant])
def test_tied_objectives_give_one_point_each_and_print_nothing(name, objective, capfd):
    result = search(name, objective, dimensions=3, budget=300, population=10, seed=0)
    front = result.objectives[result.front]
    assert len(np.unique(front, axis=0)) == len(front) > 0
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("name", sorted(set(OPTIMIZERS) - {"grid", "random"}))
def test_guided_searches_beat_random_search_on_a_bowl(name):
    def best(optimizer):
        task = {"dimensions": 5, "budget": 900, "population": 30, "seed": 1}
        return search(optimizer, bowl, **task).objectives.min()

    assert best(name) < best("random") / 2


def test_single_objective_searches_minimise_the_mean():
    def two_targets(points):
        return (points - [0.2, 0.8]) ** 2

    result = search("pattern-search", two_targets, dimensions=1, budget=60, population=4, seed=0)
    assert result.points[result.objectives.mean(axis=1).argmin()] == pytest.approx(0.5, abs=1e-3)


def test_the_grid_is_as_fine_as_the_budget_allows():
    points = search("grid", bowl, dimensions=3, budget=20, population=4, seed=0).points
    assert [len(set(axis)) for axis in points.T] == [3, 3, 2]
    assert len(np.unique(points, axis=0)) == len(points) == 18


@settings(derandomize=True, deadline=None)
@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 3)))
def test_the_front_is_the_first_of_each_undominated_row(objectives):
    def beaten(index, row):
        return any(
            (other <= row).all() and ((other < row).any() or other_index < index)
            for other_index, other in enumerate(objectives)
        )

    expected = [index for index, row in enumerate(objectives) if not beaten(index, row)]
    assert pareto_front(objectives).tolist() == expected


def test_the_archive_thins_out_and_avoids_crowds():
    points = np.append(np.linspace(0, 0.01, 99), 1.0)[:, None]
    archive = Archive(points, np.hstack([points, -points]), 32, np.random.default_rng(0))
    assert len(archive.points) == 32
    assert 0.4 < np.mean([archive.draw_target()[0] == 1 for _ in range(300)]) < 0.6


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("bees", {}, "Choose from: mogoa"),
        ("mogoa", {"budget": 0}, "budget must be at least 1"),
        ("mogoa", {"archive_size": 0}, "archive_size must be at least 1"),
    ],
)
def test_wrong_arguments_are_named(name, change, message):
    with pytest.raises(InputError, match=message):
        search(name, bowl, **{"dimensions": 2, "budget": 4, "population": 2, "seed": 0} | change)


@pytest.mark.parametrize("returned", [np.zeros(2), np.zeros((1, 2)), np.full((2, 2), np.nan)])
def test_unusable_objectives_are_refused(returned):
    with pytest.raises(ValueError, match="evaluate must return"):
        search("mogoa", lambda _: returned, dimensions=2, budget=4, population=2, seed=0)
