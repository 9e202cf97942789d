"""Moved to core.params.sections."""

from deciderflow.core.params.sections import (
    WITHOUT_GUARD,
    CalibrateParams,
    EvaluateParams,
    GateParams,
    QuestionTarget,
    TrackingParams,
)

__all__ = ["WITHOUT_GUARD", "CalibrateParams", "EvaluateParams", "GateParams", "QuestionTarget", "TrackingParams"]
