"""Moved to runs and store."""

from deciderflow.core.tracking.runs import Batch, Outbox
from deciderflow.core.tracking.store import find_run

__all__ = ["Batch", "Outbox", "find_run"]
