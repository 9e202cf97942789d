"""How a training runs, and what it leaves in out/train beside the weights."""

from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.formats.base_model import Base, Conventions
from deciderflow.core.questions import Layout

Precision = Literal["float32", "bfloat16", "float16"]
WEIGHTS_FILE = "weights.safetensors"
FITTED = "fitted"  # the folder of what a kind fits after the last step


class Plan(Frozen):
    device: Literal["cuda", "mps", "cpu"]
    device_name: str
    precision: Precision
    micro_batch_tokens: int  # distinct tokens on the fast path, else padded tokens
    gradient_checkpointing: bool
    fast_path: bool
    qlora: bool = False


class TrainedModel(Frozen):
    """The `model` section as it was. Only the keys that are read back are declared, so any other may change."""

    model_config = ConfigDict(extra="allow")

    kind: str = "decoder"
    base: str = ""
    method: str = "lora"
    layout: Layout = "state_first"
    max_state_tokens: int = 1536
    label_rows: str = "probe"
    pooling_depth: float | None = None  # format 1 lacks it, and its models have all their base's layers
    lora_rank: int = 16
    lora_alpha: int = 32
    lora_dropout: float = 0


class TrainedWith(Frozen):
    """The `train` section as it was, in the same way."""

    model_config = ConfigDict(extra="allow")

    epochs: float = 0
    lr: float = 0
    seed: int = 0
    shuffle_options: bool = False
    resume_from: str | None = None
    teacher: str | None = None


class StepRecord(Frozen):
    step: int  # counted from 1
    epoch: float
    loss: float
    accuracy: float
    gradient_norm: float
    lr: float
    head_lr: float | None
    records_per_second: float
    overflows: int = 0  # times that it overflowed float16, and was repeated at half the loss scale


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
    format: int = 2
    steps: list[StepRecord]


class Validations(StoredFile):
    validations: list[ValidationRecord]


class TrainingRun(StoredFile):
    """out/train/run.json. Its base and parameters may hold paths of this machine: publish `lineage` instead."""

    format: int = 3
    mlflow_run: str
    base: Base
    conventions: Conventions
    model: TrainedModel
    train: TrainedWith
    plan: Plan
    steps: int
    best_step: int
    seconds: float
    hashes: dict[str, str]  # of the train and validation splits, and of the recipe where one was used
    versions: dict[str, str]
    code: str = ""  # the trainer's fingerprint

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

    format: int = 3
    mlflow_run: str
    base: str
    base_revision: str
    conventions: Conventions
    model: TrainedModel
    train: TrainedWith
    hashes: dict[str, str]
    versions: dict[str, str]
