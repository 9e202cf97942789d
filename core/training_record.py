"""What the train stage leaves in out/train beside the weights, for the stages after it."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from deciderflow.core.base_model import Base
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.params.model import ModelParams
from deciderflow.core.params.train import TrainParams
from deciderflow.core.plan import Plan
from deciderflow.core.prompts import Conventions

WEIGHTS_FILE = "weights.safetensors"


def _whole_unless_stated(model: Any) -> Any:
    """Format 1 has no `pooling_depth`, and its models have all their base's layers."""
    return {"pooling_depth": None} | model if isinstance(model, dict) else model


TrainedModel = Annotated[ModelParams, BeforeValidator(_whole_unless_stated)]


class StepRecord(Frozen):
    step: int  # counted from 1
    epoch: float
    loss: float
    accuracy: float
    gradient_norm: float
    lr: float
    head_lr: float | None
    records_per_second: float


class ValidationRecord(Frozen):
    step: int  # 0: before training
    epoch: float
    loss: float
    calibrated_loss: float  # at the one temperature that suits the validation set best
    accuracy: float
    best: bool
    rejected: bool = False
    test_loss: float | None = None
    test_accuracy: float | None = None


class Steps(StoredFile):
    steps: list[StepRecord]


class Validations(StoredFile):
    validations: list[ValidationRecord]


class TrainingRun(StoredFile):
    """out/train/run.json. Its base and parameters may hold paths of this machine: publish `lineage` instead."""

    format: int = 2
    mlflow_run: str
    base: Base
    conventions: Conventions
    model: TrainedModel
    train: TrainParams
    plan: Plan
    steps: int
    best_step: int
    seconds: float
    hashes: dict[str, str]  # of the train and validation splits, and of the recipe where one was used
    versions: dict[str, str]

    @classmethod
    def of(cls, folder: Path) -> "TrainingRun":
        return cls.read(folder / "run.json")

    def lineage(self) -> "Lineage":
        resumed = self.train.resume_from
        return Lineage(
            mlflow_run=self.mlflow_run,
            base=self.base.public_name,
            base_revision=self.base.revision,
            conventions=self.conventions,
            model=self.model.model_copy(update={"base": self.base.public_name}),
            train=self.train.model_copy(update={"resume_from": resumed and Path(resumed).name}),
            hashes=self.hashes,
            versions=self.versions,
        )


class Lineage(StoredFile):
    """lineage.json in a model's folder: what made the model, and how its prompts are written."""

    format: int = 2
    mlflow_run: str
    base: str
    base_revision: str
    conventions: Conventions
    model: TrainedModel
    train: TrainParams
    hashes: dict[str, str]
    versions: dict[str, str]
