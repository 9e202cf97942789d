"""The `calibrate` and `evaluate` sections."""

from pydantic import Field

from deciderflow.core.files import Frozen


class CalibrateParams(Frozen):
    min_decisions: int = Field(30, ge=1, description="The fewest validation decisions that a temperature is fitted on.")


class EvaluateParams(Frozen):
    target_error: float = Field(0.05, gt=0, lt=1, description="The error allowed among automated decisions.")
    confidence: float = Field(0.95, gt=0.5, lt=1, description="How sure the certificate of that error is.")
