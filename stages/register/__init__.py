"""The release gate, the champion and the registry."""
