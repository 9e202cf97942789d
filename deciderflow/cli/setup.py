"""Moved to pipeline."""

from deciderflow.cli.pipeline import doctor

__all__ = ["doctor"]
