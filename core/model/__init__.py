"""The network, its batches and its scores."""
