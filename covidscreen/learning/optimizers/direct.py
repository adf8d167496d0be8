"""Searches without a population: random, grid and pattern search."""

from itertools import islice, product
from math import prod

import numpy as np

from covidscreen.learning.optimizers.task import Proposals, Task

_FIRST_MESH = 0.25
_FINEST_MESH = 1e-6


def random_search(task: Task) -> Proposals:
    while True:
        yield task.random_points()


def grid_search(task: Task) -> Proposals:
    """The centres of the cells of the finest near-even grid that the budget pays for."""
    levels = [1] * task.dimensions
    while prod(levels) // min(levels) * (min(levels) + 1) <= task.budget:
        levels[levels.index(min(levels))] += 1
    points = product(*((np.arange(count) + 0.5) / count for count in levels))
    while batch := list(islice(points, task.population)):
        yield np.array(batch)


def pattern_search(task: Task) -> Proposals:
    """Polls both ways along every axis, moves to the best, and halves the mesh if none is better.

    pymoo's Hooke and Jeeves search asks for one point at a time, which would idle a cluster.
    """
    directions = np.kron(np.eye(task.dimensions), [[1.0], [-1.0]])
    while True:
        starts = task.random_points()
        values = yield starts
        centre, best, mesh = starts[values.argmin()], values.min(), _FIRST_MESH
        while mesh > _FINEST_MESH:
            poll = np.clip(centre + mesh * directions, 0, 1)
            poll = poll[(poll != centre).any(axis=1)]
            values = yield poll
            if values.min() < best:
                centre, best = poll[values.argmin()], values.min()
            else:
                mesh /= 2
