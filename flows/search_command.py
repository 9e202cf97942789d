"""Moved to run.py. Delete this file once nothing imports it."""

from deciderflow.flows.run import search_workspace

__all__ = ["search_workspace"]
