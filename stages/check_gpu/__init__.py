"""The hardware, and a plan that fits it."""
