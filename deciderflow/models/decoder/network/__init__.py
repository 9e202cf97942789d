"""The network, and the prefix tree that it computes over."""
