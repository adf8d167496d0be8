"""Splits, cross-validation, metrics, calibration and the audit."""
