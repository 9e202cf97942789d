"""The sections that come after training: `calibrate`, `evaluate`, `gate` and `tracking`."""

from pydantic import Field

from deciderflow.core.files import Frozen
from deciderflow.core.params.defaults import SMALL_BASE

WITHOUT_GUARD = "The model's guard needs it. To train a model with no guard, set `calibrate.encoder: null`."


class CalibrateParams(Frozen):
    min_decisions: int = Field(30, ge=1, description="The fewest validation decisions that a temperature is fitted on.")
    encoder: str | None = Field(
        SMALL_BASE,
        min_length=1,
        description="The sentence encoder of a decoder's guard, baseline and teacher. For text that is not English the "
        "default is multilingual. Null: it has none.",
    )


class QuestionTarget(Frozen):
    target_error: float | None = Field(None, gt=0, lt=1, description="Null: `evaluate.target_error`.")
    confidence: float | None = Field(None, gt=0.5, lt=1, description="Null: `evaluate.confidence`.")


class EvaluateParams(Frozen):
    target_error: float = Field(0.05, gt=0, lt=1, description="The error allowed among automated decisions.")
    confidence: float = Field(0.95, gt=0.5, lt=1, description="How sure the certificate of that error is.")
    questions: dict[str, QuestionTarget] = Field({}, description="A question's own target and confidence, by its id.")
    guard_share: float = Field(
        0.05,
        ge=0,
        le=0.5,
        description="The share of ordinary messages that the guard holds back as unfamiliar. 0: it holds back only "
        "those that it cannot read.",
    )
    fragility_decisions: int = Field(
        300, ge=0, description="The most test decisions asked again, reordered or in the other layout. 0: none."
    )
    fragility_tokens: int = Field(24000, ge=1, description="The most tokens that each of those two trials computes.")
    baseline_records: int = Field(50000, ge=0, description="The most training records that a baseline learns. 0: none.")

    def target(self, question: str) -> tuple[float, float]:
        """The target error and the confidence of the question with this id."""
        own = self.questions.get(question, QuestionTarget())
        return own.target_error or self.target_error, own.confidence or self.confidence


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
