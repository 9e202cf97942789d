"""Moved to the package."""

from deciderflow.cli import Rows, SheetFile, current_workspace

__all__ = ["Rows", "SheetFile", "current_workspace"]
