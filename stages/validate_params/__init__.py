"""One checked configuration, and the input file of each later stage."""
