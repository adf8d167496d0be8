"""pymoo's genetic algorithms and particle swarm. pymoo is imported only when one runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covidscreen.learning.optimizers.task import Proposals, Task


def genetic(task: Task) -> Proposals:
    from pymoo.algorithms.soo.nonconvex.ga import GA

    return _ask_and_tell(GA, task)


def multi_objective_genetic(task: Task) -> Proposals:
    from pymoo.algorithms.moo.nsga2 import NSGA2

    return _ask_and_tell(NSGA2, task)


def particle_swarm(task: Task) -> Proposals:
    from pymoo.algorithms.soo.nonconvex.pso import PSO

    return _ask_and_tell(PSO, task)


def _ask_and_tell(method: Callable[..., Any], task: Task) -> Proposals:
    from pymoo.config import Config
    from pymoo.core.problem import Problem
    from pymoo.core.termination import NoTermination
    from pymoo.problems.static import StaticProblem

    Config.warnings["not_compiled"] = False  # It would be printed to standard output.
    while True:
        problem = Problem(n_var=task.dimensions, xl=0.0, xu=1.0)
        algorithm = method(pop_size=max(task.population, 2))
        seed = int(task.random.integers(2**32))
        algorithm.setup(problem, termination=NoTermination(), seed=seed)
        # A population that can breed nothing new gives None, and is started afresh.
        while (offspring := algorithm.ask()) is not None:
            objectives = yield np.clip(offspring.get("X"), 0, 1)
            # The number of objectives is known only now.
            problem.n_obj = objectives.shape[1]
            algorithm.evaluator.eval(StaticProblem(problem, F=objectives), offspring)
            with np.errstate(over="ignore"):  # PSO's inertia is a logistic of a ratio of spreads.
                algorithm.tell(infills=offspring)
