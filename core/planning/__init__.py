"""The hardware at hand, and how a training runs on it."""
