"""The `gate` and `tracking` sections."""

from pydantic import Field

from deciderflow.core.files import Frozen


class GateParams(Frozen):
    min_accuracy: float | None = Field(None, ge=0, le=1, description="The least test accuracy of each question.")
    min_recall: float | None = Field(None, ge=0, le=1, description="The least test recall of any class.")
    max_ece: float | None = Field(None, ge=0, le=1, description="The greatest calibration error of each question.")
    min_coverage: float | None = Field(None, ge=0, le=1, description="The least certified coverage of each question.")
    max_forgetting: float | None = Field(
        None, ge=0, le=1, description="The greatest fall in accuracy on `data.retention`, from the base to the model."
    )
    against_baselines: bool = Field(
        True, description="Reject a model that is significantly less accurate than a simple baseline."
    )
    against_champion: bool = Field(
        True, description="Reject a model that is significantly less accurate than the champion, or cannot meet it."
    )


class TrackingParams(Frozen):
    experiment: str = Field("deciderflow", min_length=1, description="The MLflow experiment.")
    model: str = Field("deciderflow", pattern=r"^\w[\w.-]*$", description="The name in MLflow's model registry.")
    log_text: bool | None = Field(
        None,
        description="Whether MLflow gets your records' text, in reports and as a model's vectors. "
        "Null: only the workspace's own store does.",
    )
