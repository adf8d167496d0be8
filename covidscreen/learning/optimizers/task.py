"""What every optimiser is given, and what it gives back."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# An optimiser yields a batch of points and is sent their objectives, one row for each.
Proposals = Generator[Floats, Floats, None]


@dataclass(frozen=True)
class Task:
    dimensions: int
    budget: int
    population: int
    archive_size: int
    random: np.random.Generator

    def random_points(self) -> Floats:
        return self.random.random((self.population, self.dimensions))

    def progress(self) -> Floats:
        """For each batch after the first, how far through the budget it is, up to 1."""
        batches = -(-self.budget // self.population)
        return np.arange(2, batches + 1, dtype=np.float64) / batches
