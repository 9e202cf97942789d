"""What a kind of model supplies. All else is written once, against this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from deciderflow.core.findings import Finding
from deciderflow.core.formats.base_model import Base, Conventions
from deciderflow.core.formats.inputs import CheckGpuInput, TrainInput
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import Lineage, Plan
from deciderflow.core.params import Params
from deciderflow.core.params.defaults import Advice, Default, Situation
from deciderflow.core.params.sections import HardwareParams, ModelParams, TrainParams
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_split
from deciderflow.data.records import Record, fixed_questions
from deciderflow.models.folder import ModelFolder
from deciderflow.models.scorer import Scorer
from deciderflow.stats.probabilities import Logits

if TYPE_CHECKING:
    import optuna

    from deciderflow.models.machine import Machine
    from deciderflow.models.network import Trainee


@dataclass(frozen=True)
class TrainingSetup:
    workspace: Workspace
    base: Base
    conventions: Conventions
    model: ModelParams
    train: TrainParams
    hardware: HardwareParams
    teacher: Base | None = None  # a plan is made without it

    @classmethod
    def of(cls, workspace: Workspace, inputs: TrainInput | CheckGpuInput, hardware: HardwareParams) -> Self:
        model = inputs.model.as_trained(inputs.train, fixed_questions=fixed_questions(workspace).complete)
        return cls(
            workspace, inputs.base, inputs.conventions, model, inputs.train, hardware, getattr(inputs, "teacher", None)
        )

    @cached_property
    def records(self) -> Sequence[Record]:
        return open_split(self.workspace, "train")

    def base_folder(self, *, weights: bool = True) -> Path:
        return self.base.folder(self.workspace.root, weights=weights)


@dataclass(frozen=True)
class Serving:
    python: str  # needs `state`, and `questions` unless the folder has its own
    server: str | None  # None: the stock server cannot serve this model
    avoid: list[str]  # sentences, with code in backticks


class Forecast(Protocol):
    @property
    def plan(self) -> Plan: ...

    @property
    def seconds(self) -> float: ...

    @property
    def weights(self) -> int: ...

    def describe(self) -> str: ...
    def write(self, path: Path) -> None: ...


class Kind(Protocol):
    """The module `kind` in a kind's folder. It imports torch only inside its functions."""

    DEFAULTS: list[Default]
    FORMAT: str  # that `export` converts it to

    def starting_points(self) -> list[dict[str, Any]]:
        """Settings that usually do well, by dotted key, for a search to begin with."""

    def propose(self, trial: "optuna.Trial") -> dict[str, Any]:
        """Settings for a search to go on with."""

    def advise(self, params: Params, situation: Situation) -> Iterator[Advice]:
        """On values that are each in range, and do not suit this kind or each other."""

    def forecast_run(self, setup: TrainingSetup, machine: "Machine", disk: int) -> tuple[Forecast, list[Finding]]:
        """What the training needs of a machine with this much free disk. Raises UserError where no plan fits it."""

    def rough_seconds(self, rows: int, tokens: float, machine: "Machine") -> float:
        """The time to train on this much data with the kind's defaults, without a download."""

    def make_trainee(self, setup: TrainingSetup, plan: Plan) -> "Trainee": ...

    def finish_training(self, setup: TrainingSetup, plan: Plan, weights: Path | None, folder: Path) -> list[Logits]:
        """Write to `folder` what is fitted over the best `weights`, or over the base. Returns its held-out logits."""

    def fitted_choices(self, folder: Path) -> dict[str, dict[str, float]]:
        """What `finish_training` chose from the data and wrote to `folder`, by question."""

    def write_model(self, workspace: Workspace, folder: ModelFolder, device: str) -> list[Logits]:
        """Write its weights from out/train. Returns held-out logits for the first decisions of `learnt_records`."""

    def open_scorer(
        self, folder: ModelFolder, device: str, workspace: Workspace | None = None, thresholds: Thresholds | None = None
    ) -> Scorer:
        """As it was tested for `thresholds`, which are by default the folder's own. A workspace lends its cache."""

    def open_untuned(self, workspace: Workspace, device: str) -> Scorer:
        """The base of the model in out/train."""

    def convert(self, folder: ModelFolder, target: Path, *, quantize: bool) -> None:
        """Write to `target` its weights in FORMAT, and the files that they need."""

    def serving_calls(self, folder: ModelFolder, shown_as: str) -> Serving:
        """The calls name the folder as `shown_as`."""

    def describe_training(self, lineage: Lineage) -> dict[str, str]:
        """Lines for the report and the card, by their titles."""
