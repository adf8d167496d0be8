"""Fayyad and Irani's supervised discretisation by minimum description length (MDL)."""

from collections.abc import Iterable

import numpy as np

from covidscreen.learning.estimators.base import Floats, Integers
from covidscreen.learning.estimators.columns import Cuts, EntropyCutter, SortedColumns


def mdl_cuts(
    columns: Iterable[SortedColumns], y: Integers, *, count_candidates: bool = False
) -> Floats:
    """Each feature's cut points in rising order, one row a feature, padded with infinity.

    Naming a cut costs log(n - 1), or with `count_candidates` the log of the number of places
    between distinct values. As in Weka, BayesNet and NBTree pay the first and CFS the second.
    """
    found: list[Floats] = []
    counts: list[Integers] = []
    for batch in columns:
        cutter = EntropyCutter(batch, y, int(y.max()) + 1)
        width, rows = batch.rows.shape
        positions = _cut_recursively(cutter, np.arange(width + 1) * rows, count_candidates)
        found.append(cutter.midpoints(positions))
        counts.append(np.bincount(positions // rows, minlength=width))
    per_feature = np.concatenate(counts)
    cuts = np.full((len(per_feature), per_feature.max()), np.inf)
    cuts[np.arange(cuts.shape[1]) < per_feature[:, None]] = np.concatenate(found)
    return cuts


def bin_counts(cuts: Floats) -> Integers:
    return np.asarray(np.isfinite(cuts).sum(axis=1) + 1)


def to_bins(X: Floats, cuts: Floats) -> Integers:
    """Each value's bin. A value equal to a cut is in the lower one."""
    bins = np.zeros(X.shape, dtype=np.min_scalar_type(cuts.shape[1]))
    for level in cuts.T:
        cut = np.flatnonzero(np.isfinite(level))
        # Picking columns out costs more than comparing them all, unless few have this many cuts.
        some = cut if len(cut) * 8 < len(level) else slice(None)
        bins[:, some] += X[:, some] > level[some]
    return bins


def _cut_recursively(cutter: EntropyCutter, edges: Integers, count_candidates: bool) -> Integers:
    """Cuts all features' runs together, one level of the recursion at a time."""
    starts, stops = edges[:-1], edges[1:]
    positions: list[Integers] = [np.empty(0, dtype=np.intp)]
    while (mixed := cutter.entropy(starts, stops) > 0).any():
        starts, stops = starts[mixed], stops[mixed]
        cuts = cutter.best_cuts(starts, stops)
        choices = np.maximum(cuts.candidates, 1) if count_candidates else stops - starts - 1
        cost = np.log(choices) + _class_code_cost(cutter, starts, stops, cuts)
        accepted = (cuts.gain > 0) & (cuts.gain > cost / (stops - starts))
        middles = cuts.position[accepted]
        positions.append(middles)
        starts = np.concatenate([starts[accepted], middles])
        stops = np.concatenate([middles, stops[accepted]])
    return np.sort(np.concatenate(positions))


def _class_code_cost(
    cutter: EntropyCutter, starts: Integers, stops: Integers, cuts: Cuts
) -> Floats:
    """log(3^k - 2) - (k H - k1 H1 - k2 H2), where each k counts the classes present."""
    runs = [(starts, stops), (starts, cuts.position), (cuts.position, stops)]
    present = [np.count_nonzero(cutter.class_counts(*run), axis=0) for run in runs]
    whole, lower, upper = (k * cutter.entropy(*run) for k, run in zip(present, runs, strict=True))
    return np.asarray(np.log(3.0 ** present[0] - 2) - (whole - lower - upper))
