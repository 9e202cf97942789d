"""Temperatures, and the folder that decider-ai loads."""
