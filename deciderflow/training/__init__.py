"""The training loop, its checkpoints, and the processes that run it."""
