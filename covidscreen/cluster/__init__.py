"""Dask workers, and the one dispatcher that feeds them."""
