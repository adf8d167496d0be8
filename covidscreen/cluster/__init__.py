"""Dask workers, and the one dispatcher that feeds them."""

from covidscreen.cluster.dispatch import Cluster

__all__ = ["Cluster"]
