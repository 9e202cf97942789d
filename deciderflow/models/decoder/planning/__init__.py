"""Fit a training to the hardware, from the base's configuration and the data's lengths. No weights are loaded."""
