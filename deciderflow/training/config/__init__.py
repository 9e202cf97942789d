"""From the values that the user gave to one checked configuration."""
