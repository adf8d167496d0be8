"""Runs any optimiser against a budget."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covidscreen.errors import InputError
from covidscreen.learning.optimizers import direct, evolutionary, swarms
from covidscreen.learning.optimizers.pareto import pareto_front
from covidscreen.learning.optimizers.task import Floats, Proposals, Task

_METHODS: dict[str, Callable[[Task], Proposals]] = {
    "mogoa": swarms.grasshoppers,
    "goa": swarms.grasshoppers,
    "ga": evolutionary.genetic,
    "moga": evolutionary.multi_objective_genetic,
    "pattern-search": direct.pattern_search,
    "pso": evolutionary.particle_swarm,
    "woa": swarms.whales,
    "grid": direct.grid_search,
    "random": direct.random_search,
}
_MULTI_OBJECTIVE = {"mogoa", "moga"}
OPTIMIZERS = tuple(_METHODS)


class SearchResult(NamedTuple):
    """Every point in the order evaluated, its objectives, and the non-dominated ones' indices."""

    points: Floats
    objectives: Floats
    front: NDArray[np.intp]


def search(
    name: str,
    evaluate: Callable[[Floats], ArrayLike],
    *,
    dimensions: int,
    budget: int,
    population: int,
    seed: int,
    archive_size: int = 32,
) -> SearchResult:
    """Minimises `evaluate`, which maps (n, dimensions) points in 0..1 to (n, m) finite values.

    Exactly `budget` points are evaluated, or fewer by "grid". The same arguments and values
    always lead to the same batches, so replaying stored values resumes a search.
    """
    if name not in _METHODS:
        raise InputError(f"Unknown optimizer {name!r}. Choose from: {', '.join(OPTIMIZERS)}.")
    _require_positive(
        dimensions=dimensions, budget=budget, population=population, archive_size=archive_size
    )
    random = np.random.default_rng(seed)
    task = Task(dimensions, budget, min(population, budget), archive_size, random)
    proposals = _METHODS[name](task)
    points, objectives = _spend(budget, proposals, evaluate, averaged=name not in _MULTI_OBJECTIVE)
    return SearchResult(points, objectives, pareto_front(objectives))


def _require_positive(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise InputError(f"The search's {name} must be at least 1, not {count}.")


def _spend(
    budget: int, proposals: Proposals, evaluate: Callable[[Floats], ArrayLike], *, averaged: bool
) -> tuple[Floats, Floats]:
    points, objectives = [], []
    batch = next(proposals)
    while True:
        points.append(batch[:budget])
        values = _checked(evaluate(points[-1].copy()), len(points[-1]))
        objectives.append(values)
        budget -= len(values)
        if budget == 0:
            break
        try:
            batch = proposals.send(values.mean(axis=1, keepdims=True) if averaged else values)
        except StopIteration:
            break
    return np.vstack(points), np.vstack(objectives)


def _checked(returned: ArrayLike, rows: int) -> Floats:
    values = np.array(returned, dtype=np.float64)
    if values.ndim != 2 or len(values) != rows or values.size == 0:
        raise ValueError(f"evaluate must return shape ({rows}, objectives), not {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError("evaluate must return finite values; give a failed point the worst ones.")
    return values
