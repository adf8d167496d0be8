"""Pareto fronts, and MOGOA's archive of one."""

import numpy as np
from numpy.typing import NDArray

from covidscreen.learning.optimizers.task import Floats

_NEIGHBOURHOODS_IN_RANGE = 20


def pareto_front(objectives: Floats) -> NDArray[np.intp]:
    """The rows that no other dominates, in order. Of equal rows, the first."""
    front = []
    # In lexical order, a row can be dominated only by an earlier one.
    remaining = np.lexsort(objectives.T)
    while len(remaining):
        front.append(remaining[0])
        remaining = remaining[(objectives[remaining] < objectives[remaining[0]]).any(axis=1)]
    return np.sort(np.array(front, dtype=np.intp))


class Archive:
    """At most `size` non-dominated points, thinned where they are crowded."""

    def __init__(
        self, points: Floats, objectives: Floats, size: int, random: np.random.Generator
    ) -> None:
        self._size, self._random = size, random
        self._keep_best(points, objectives)

    def add(self, points: Floats, objectives: Floats) -> None:
        self._keep_best(np.vstack([self.points, points]), np.vstack([self.objectives, objectives]))

    def draw_target(self) -> Floats:
        """A member, most likely one with few neighbours."""
        weights = 1 / _crowding(self.objectives)
        return np.asarray(self._random.choice(self.points, p=weights / weights.sum()))

    def _keep_best(self, points: Floats, objectives: Floats) -> None:
        kept = pareto_front(objectives)
        if (excess := len(kept) - self._size) > 0:
            weights = _crowding(objectives[kept])
            dropped = self._random.choice(kept, excess, replace=False, p=weights / weights.sum())
            kept = np.setdiff1d(kept, dropped)
        self.points, self.objectives = points[kept], objectives[kept]


def _crowding(objectives: Floats) -> Floats:
    """How many members are near each on every objective, itself included."""
    reach = np.ptp(objectives, axis=0) / _NEIGHBOURHOODS_IN_RANGE
    # "Or equal" lets a constant objective, whose reach is zero, separate nobody.
    near = np.abs(objectives[:, None] - objectives) <= reach
    return np.asarray(near.all(axis=2).sum(axis=1), dtype=np.float64)
