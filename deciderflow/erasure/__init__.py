"""Removing a person's records from a workspace."""
