"""Weka's stratified folds, row for row."""

from collections.abc import Iterator

import numpy as np

from covidscreen.learning.estimators.base import Integers


def weka_folds(y: Integers, folds: int, seed: int) -> Integers:
    """Each row's fold."""
    order = _shuffled(len(y), seed)
    _group_by_class(order, y.tolist())
    fold_of_row = np.empty(len(y), dtype=np.intp)
    fold_of_row[order] = np.arange(len(y)) % folds
    return fold_of_row


def _shuffled(count: int, seed: int) -> list[int]:
    draws = _java_draws(seed)
    order = list(range(count))
    for last in range(count - 1, 0, -1):
        other = _draw_below(draws, last + 1)
        order[last], order[other] = order[other], order[last]
    return order


def _group_by_class(order: list[int], labels: list[int]) -> None:
    placed = 0
    while placed < len(order):
        label = labels[order[placed]]
        for position in range(placed, len(order)):
            if labels[order[position]] == label:
                order[placed], order[position] = order[position], order[placed]
                placed += 1


def _java_draws(seed: int) -> Iterator[int]:
    """31-bit draws from the generator that java.util.Random specifies."""
    multiplier, modulus = 0x5DEECE66D, 1 << 48
    state = (seed ^ multiplier) % modulus
    while True:
        state = (state * multiplier + 11) % modulus
        yield state >> 17


def _draw_below(draws: Iterator[int], bound: int) -> int:
    if bound.bit_count() == 1:
        return (bound * next(draws)) >> 31
    unbiased = (1 << 31) // bound * bound
    return next(draw for draw in draws if draw < unbiased) % bound
