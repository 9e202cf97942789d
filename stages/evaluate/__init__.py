"""Metrics, baselines, thresholds and the report."""
