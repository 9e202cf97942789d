"""Probabilities, intervals and paired comparisons."""
