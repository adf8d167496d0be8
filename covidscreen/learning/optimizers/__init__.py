"""Optimisers that minimise in the unit cube, in batches and under a budget."""

from covidscreen.learning.optimizers.driver import OPTIMIZERS, SearchResult, search

__all__ = ["OPTIMIZERS", "SearchResult", "search"]
