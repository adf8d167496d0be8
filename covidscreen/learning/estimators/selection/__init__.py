"""Correlation-based feature selection (CFS) and its searches."""
