"""Many linear SVMs at once, which share all their features but one.

Choosing a subset's size takes thousands of fits, too many for libsvm one by one. This minimises
|w|^2 / 2 + sum of hinge(r), r = 1 - y (w.x + b), with the hinge's corner rounded to
(r + sqrt(r^2 + h^2)) / 2, by a primal-dual Newton method.
"""

import numpy as np

from covidscreen.learning.estimators.base import Floats

_ROUNDING = 0.005
_TOLERANCE = 0.005
_MOST_STEPS = 60
# A slope may go only this part of the way to its bound in one step, or Newton overshoots.
_DAMPING = 0.9


def fit_svms(shared: Floats, extra: Floats, start: Floats) -> Floats:
    """Weights shaped (models, shared + 1), with the extra feature's last.

    `shared` is (features, rows), and its first feature is the constant whose weight is the bias.
    `extra` is (models, rows). Both are already multiplied by each row's label, +1 or -1.
    """
    weights = np.tile(np.append(start, 0.0), (len(extra), 1))
    system = _NewtonSystem(shared)
    active = np.arange(len(extra))
    shortfall = 1 - decisions(weights, shared, extra)
    slope = np.clip(shortfall, -_DAMPING, _DAMPING)
    for _ in range(_MOST_STEPS):
        radius = np.sqrt(shortfall * shortfall + _ROUNDING**2)
        exact_slope = shortfall / radius
        curvature = (1 - slope * exact_slope) / radius
        step = system.solve(weights[active], extra, 1 + exact_slope, curvature)
        weights[active] += step
        change = decisions(step, shared, extra)
        shortfall -= change
        centre = (1 - _DAMPING) * slope
        slope = np.clip(exact_slope - curvature * change, centre - _DAMPING, centre + _DAMPING)
        moving = np.abs(change).max(axis=1) > _TOLERANCE
        if not moving.any():
            break
        if not moving.all():
            active, extra, shortfall, slope = (a[moving] for a in (active, extra, shortfall, slope))
    return weights


def decisions(weights: Floats, shared: Floats, extra: Floats) -> Floats:
    weights = weights.astype(shared.dtype)
    return weights[:, :-1] @ shared + weights[:, -1:] * extra


class _NewtonSystem:
    """Keeps the shared features' products, so all models' Hessians are one matrix product."""

    def __init__(self, shared: Floats) -> None:
        self._shared = shared
        self._first, self._second = np.triu_indices(len(shared))
        self._products = shared[self._first] * shared[self._second]
        # Twice the penalty, as the loss's derivatives come doubled. The bias is all but free.
        self._penalty = np.array([1e-6] + [2.0] * len(shared))

    def solve(self, weights: Floats, extra: Floats, pull: Floats, curvature: Floats) -> Floats:
        hessian = np.empty((len(extra), len(self._penalty), len(self._penalty)))
        upper = curvature @ self._products.T
        hessian[:, self._first, self._second] = hessian[:, self._second, self._first] = upper
        hessian[:, -1] = hessian[:, :, -1] = self._project(curvature * extra, extra)
        descent = self._project(pull, extra) - self._penalty * weights
        return np.linalg.solve(hessian + np.diag(self._penalty), descent[..., None])[..., 0]

    def _project(self, per_row: Floats, extra: Floats) -> Floats:
        return np.column_stack([per_row @ self._shared.T, np.vecdot(per_row, extra)])
