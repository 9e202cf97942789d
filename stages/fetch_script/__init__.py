"""The upstream training script, read as data."""
