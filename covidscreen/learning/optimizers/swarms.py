"""The grasshopper (GOA, MOGOA) and whale (WOA) optimisers, which pymoo lacks."""

import numpy as np

from covidscreen.learning.optimizers.pareto import Archive
from covidscreen.learning.optimizers.task import Floats, Proposals, Task

_FINAL_COMFORT = 1e-5


def grasshoppers(task: Task) -> Proposals:
    """MOGOA. With one objective the archive holds just the best point, which makes it GOA."""
    swarm = task.random_points()
    archive = Archive(swarm, (yield swarm), task.archive_size, task.random)
    for progress in task.progress():
        comfort = 1 - progress * (1 - _FINAL_COMFORT)
        swarm = np.clip(archive.draw_target() + comfort**2 / 2 * _social_forces(swarm), 0, 1)
        archive.add(swarm, (yield swarm))


def _social_forces(swarm: Floats) -> Floats:
    """The others' summed pull on each grasshopper, worked out in each pair of dimensions."""
    forces = []
    for first in range(0, swarm.shape[1], 2):
        plane = swarm[:, first : first + 2]
        offsets = plane - plane[:, None]
        distances = np.linalg.norm(offsets, axis=2, keepdims=True)
        mapped = 2 + distances % 2
        strengths = 0.5 * np.exp(-mapped / 1.5) - np.exp(-mapped)
        forces.append((strengths * offsets / (distances + np.finfo(float).eps)).sum(axis=1))
    return np.hstack(forces)


def whales(task: Task) -> Proposals:
    """WOA: each whale circles the best point or a random whale, or spirals in on the best."""
    pod = task.random_points()
    best = Archive(pod, (yield pod), 1, task.random)
    for progress in task.progress():
        leader, reach = best.draw_target(), 2 * (1 - progress)
        stride, emphasis, turn = task.random.uniform(-1, 1, (3, len(pod), 1))
        stride = stride * reach
        prey = np.where(np.abs(stride) < 1, leader, task.random.choice(pod, len(pod)))
        circling = prey - stride * np.abs((1 + emphasis) * prey - pod)
        spiralling = leader + np.abs(leader - pod) * np.exp(turn) * np.cos(2 * np.pi * turn)
        pod = np.clip(np.where(task.random.random((len(pod), 1)) < 0.5, circling, spiralling), 0, 1)
        best.add(pod, (yield pod))
