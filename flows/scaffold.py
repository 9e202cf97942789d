"""Moved to core/dvc.py. Delete this file once nothing imports it."""

from deciderflow.core.dvc import commit_first, create_workspace

__all__ = ["commit_first", "create_workspace"]
