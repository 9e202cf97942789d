"""The files that stages and releases leave, each defined once."""
