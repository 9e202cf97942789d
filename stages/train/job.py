"""One training's inputs, and the folder where it lives until it is finished.

DVC deletes a stage's outputs before it runs, so an unfinished run stays outside them. The folder is named by a hash
of the inputs: other data or parameters never find it.
"""

import shutil
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from deciderflow.core.files import building, file_hash, text_hash
from deciderflow.core.inputs import TrainInput
from deciderflow.core.model.loading import load_tokenizer
from deciderflow.core.params import Params
from deciderflow.core.plan import Plan
from deciderflow.core.prompts import Encoder
from deciderflow.core.records import fixed_questions
from deciderflow.core.training_record import Steps, TrainingRun, Validations
from deciderflow.core.workspace import Workspace
from deciderflow.stages.train.checkpoints import Checkpoints, Progress

LIBRARIES = ("deciderflow", "decider-ai", "torch", "transformers", "peft")


class Job:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.inputs = TrainInput.read(workspace.inputs("train"))
        fixed = fixed_questions(workspace).complete
        self.model = self.inputs.model.as_trained(self.inputs.train, fixed_questions=fixed)
        self.params = Params.read(workspace.resolved_params)
        self.hashes = {name: file_hash(workspace.split(name)) for name in ("train", "validation")}
        self.hashes["questions"] = file_hash(workspace.data / "questions.json")
        if self.inputs.recipe_sha256:
            self.hashes["recipe"] = self.inputs.recipe_sha256
        self.key = text_hash(f"{self.inputs.model_dump_json()} {self.hashes}")[:16]
        self.folder = workspace.local / "unfinished" / self.key

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints", self.params.checkpoints.keep)

    @cached_property
    def base(self) -> Path:
        return self.inputs.base.folder(self.workspace.root)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(load_tokenizer(self.base), self.inputs.conventions)

    @property
    def log_file(self) -> Path:
        return self.folder / "train.log"

    @property
    def run_id_file(self) -> Path:
        return self.folder / "mlflow_run"

    def describe(self, run_id: str, plan: Plan, progress: Progress) -> TrainingRun:
        return TrainingRun(
            mlflow_run=run_id,
            base=self.inputs.base,
            conventions=self.inputs.conventions,
            model=self.model,
            train=self.inputs.train,
            plan=plan,
            steps=progress.step,
            best_step=progress.standing.best_step,
            seconds=progress.seconds,
            hashes=self.hashes,
            versions={name: version(name) for name in LIBRARIES},
        )

    def write_history(self, run: TrainingRun, progress: Progress) -> None:
        self.params.write(self.folder / "params.json")
        run.write(self.folder / "run.json")
        Steps(steps=list(progress.steps)).write(self.folder / "steps.json")
        Validations(validations=list(progress.validations)).write(self.folder / "validations.json")

    def finish(self, run: TrainingRun) -> None:
        """Write the stage's output, and keep the history where no later run touches it."""
        with building(self.workspace.train) as draft:
            for name, step in (("best", run.best_step), ("last", run.steps)):
                shutil.copytree(self.checkpoints.path(step), draft / name)
            for name in ("run.json", "steps.json", "validations.json"):
                shutil.copy(self.folder / name, draft)
        kept = self.workspace.local / "runs" / run.mlflow_run
        kept.parent.mkdir(exist_ok=True)
        self.folder.rename(kept)
        shutil.rmtree(kept / "checkpoints")
