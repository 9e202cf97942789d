"""Real traffic, and the labels that people give it."""
