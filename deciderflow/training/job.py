"""One training's inputs, and the folder where it lives until it is finished.

DVC deletes a stage's outputs before it runs, so an unfinished run stays outside them. The folder is named by a hash
of the inputs: other data or parameters never find it.
"""

import shutil
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.files import building, file_hash, text_hash, write_text
from deciderflow.core.formats.inputs import TrainInput
from deciderflow.core.formats.training import FITTED, Plan, Steps, TrainedModel, TrainedWith, TrainingRun, Validations
from deciderflow.core.migrations import training_key
from deciderflow.core.params import Params
from deciderflow.core.workspace import Workspace, user_path
from deciderflow.data.record_files import open_unlabelled
from deciderflow.models.devices import best_device
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.kinds import KINDS
from deciderflow.models.machine import detect_machine, has_bfloat16
from deciderflow.training.checkpoints import Checkpoints, Progress, read_progress

LIBRARIES = ("deciderflow", "decider-ai", "torch", "transformers", "peft")


class Job:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.inputs = TrainInput.read(workspace.inputs("train"))
        self.params = Params.read(workspace.resolved_params)
        self.setup = TrainingSetup.of(workspace, self.inputs, self.params.hardware)
        self.kind = KINDS[self.inputs.model.kind]
        self.hashes = {name: file_hash(workspace.split(name)) for name in ("train", "validation")}
        self.hashes["questions"] = file_hash(workspace.data / "questions.json")
        if open_unlabelled(workspace):
            self.hashes["unlabelled"] = file_hash(workspace.unlabelled)
        if self.inputs.recipe_sha256:
            self.hashes["recipe"] = self.inputs.recipe_sha256
        self.key = text_hash(f"{training_key(self.inputs)} {self.hashes}")[:16]
        self.folder = workspace.local / "unfinished" / self.key

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints", self.params.checkpoints.keep)

    @property
    def log_file(self) -> Path:
        return self.folder / "train.log"

    @property
    def run_id_file(self) -> Path:
        return self.folder / "mlflow_run"

    def plan(self) -> Plan:
        """For the hardware at hand, but with those choices kept that the run's weights depend on."""
        hardware, begun = self.params.hardware, self._qlora_as_begun()
        kept: dict[str, Any] = {"precision": self._precision_as_begun()}
        if hardware.qlora is None and hardware.strategy != "fsdp":
            kept["qlora"] = self._qlora_of_named_checkpoint() if begun is None else begun
        setup = replace(self.setup, hardware=hardware.model_copy(update=kept))
        plan = self.kind.forecast_run(setup, detect_machine(hardware.device), disk=0)[0].plan
        if begun not in (None, plan.qlora):
            remedy = "Set hardware.qlora to null" + ", and hardware.strategy to ddp," * (hardware.strategy == "fsdp")
            raise UserError(
                f"The stopped run began {'with' if begun else 'without'} QLoRA, and its adapters suit only the weights "
                f"that they learnt beside. {remedy} to resume it, or delete {self.folder} to start anew."
            )
        if plan.device == "cpu":
            write_text(self.folder / "cpu_precision", plan.precision)
        return plan

    def _precision_as_begun(self) -> str:
        """A CPU's precision rests on a measurement, which must not turn out otherwise when the run resumes."""
        hardware, begun = self.params.hardware, self.folder / "cpu_precision"
        measured = hardware.precision == "auto" and hardware.cpu_bfloat16 and has_bfloat16()
        if measured and begun.exists() and best_device(hardware.device).type == "cpu":
            return begun.read_text()
        return hardware.precision

    def _qlora_as_begun(self) -> bool | None:
        """None where there is nothing to resume."""
        if (newest := self.checkpoints.newest()) is None:
            return None
        if newest.qlora is None and (self.folder / "run.json").exists():
            return TrainingRun.of(self.folder).plan.qlora
        return newest.qlora

    def _qlora_of_named_checkpoint(self) -> bool | None:
        named = self.inputs.train.resume_from
        # Only the leader need have that folder.
        if not named or self.params.hardware.machine_rank:
            return None
        return read_progress(user_path(self.workspace.root, named)).qlora

    def describe(self, run_id: str, plan: Plan, progress: Progress) -> TrainingRun:
        return TrainingRun(
            mlflow_run=run_id,
            base=self.inputs.base,
            conventions=self.inputs.conventions,
            model=TrainedModel(**self.setup.model.model_dump()),
            train=TrainedWith(**self.inputs.train.model_dump()),
            plan=plan,
            steps=progress.step,
            best_step=progress.standing.best_step,
            seconds=progress.seconds,
            hashes=self.hashes,
            versions={name: version(name) for name in LIBRARIES},
            code=self.inputs.code,
        )

    def write_history(self, run: TrainingRun, progress: Progress) -> None:
        self.params.write(self.folder / "params.json")
        run.write(self.folder / "run.json")
        Steps(steps=list(progress.steps)).write(self.folder / "steps.json")
        Validations(validations=list(progress.validations)).write(self.folder / "validations.json")

    def finish(self, run: TrainingRun) -> None:
        """Write the stage's output, and keep the history where no later run touches it."""
        with building(self.workspace.train) as draft:
            for name, step in (("best", run.best_step), ("last", run.steps)) if self.setup.model.descends else ():
                shutil.copytree(self.checkpoints.path(step), draft / name)
            if any((self.folder / FITTED).iterdir()):
                shutil.copytree(self.folder / FITTED, draft / FITTED)
            for name in ("run.json", "steps.json", "validations.json"):
                shutil.copy(self.folder / name, draft)
        kept = self.workspace.local / "runs" / run.mlflow_run
        kept.parent.mkdir(exist_ok=True)
        self.folder.rename(kept)
        for name in ("checkpoints", FITTED):
            shutil.rmtree(kept / name, ignore_errors=True)
