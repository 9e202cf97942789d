"""Scripts that deciderflow 0.1 installed name this module."""

from deciderflow.cli.main import main

__all__ = ["main"]
