"""A model in use: in Python, over a file, over HTTP and as an export."""
