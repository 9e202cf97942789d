"""Moved to core.params.sections."""

from deciderflow.core.params.sections import DataParams, Files, QuestionParams

__all__ = ["DataParams", "Files", "QuestionParams"]
