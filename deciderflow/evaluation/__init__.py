"""Calibration, metrics, baselines, comparisons and the report."""
