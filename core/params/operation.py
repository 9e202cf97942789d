"""The `gate` and `tracking` sections."""

from pydantic import Field

from deciderflow.core.files import Frozen


class GateParams(Frozen):
    min_accuracy: float | None = Field(None, ge=0, le=1, description="The least test accuracy of each question.")


class TrackingParams(Frozen):
    experiment: str = Field("deciderflow", min_length=1, description="The MLflow experiment.")
    log_text: bool = Field(True, description="False keeps the text of your records out of all that MLflow receives.")
