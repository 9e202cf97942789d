"""The stages before training, as a dry run for each candidate. The data is prepared once, and loses its test set."""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from deciderflow.core.errors import UserError
from deciderflow.core.files import file_hash, text_hash
from deciderflow.core.findings import refuse_errors
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.calibration import LOGITS_FILE
from deciderflow.core.formats.inputs import CalibrateInput, PrepareDataInput, TrainInput
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.params import Params
from deciderflow.core.params.defaults import ENGLISH_BASES, MULTILINGUAL_BASE
from deciderflow.core.params.given import UNSET, Overrides, read_given
from deciderflow.core.tracking.runs import Batch
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import learnt_records, open_split
from deciderflow.data.records import Record, fixed_questions, group_numbers
from deciderflow.models.folder import ModelFolder
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.kinds import KINDS
from deciderflow.models.machine import detect_machine
from deciderflow.training.config.defaults import survey
from deciderflow.tuning.trials import FOLD_FILE, FOLDS, Candidate, Outcome, measured

# These say what the user wants, and the other keys how one kind, base or method gets there.
KEPT = ("model.max_state_tokens", "train.seed", "train.max_records", "train.class_weights")
# No trial needs the test set, and each has one device.
FOR_TRIALS = {
    "train.score_test": False,
    "hardware.processes": 1,
    "hardware.machines": 1,
    "hardware.machine_rank": 0,
}
DATA_FILES = ("train.arrow", "validation.arrow", "unlabelled.arrow", "questions.json")


class DryRun:
    def __init__(self, scratch: Workspace, overrides: Overrides, call_stage: Callable[..., None]) -> None:
        """`scratch` is that of a dry run, and `call_stage` runs a stage there. `overrides` hold for every trial."""
        self._workspace, self._stages, self._call_stage = Workspace(scratch.root), scratch, call_stage
        self._overrides = {**overrides, **FOR_TRIALS}
        with _quietly():
            call_stage(scratch, "inspect_library")
            call_stage(scratch, "fetch_script", self._overrides)
            self.params = self._resolve({})
            call_stage(scratch, "prepare_data")
        if not self.records:
            raise UserError(
                "There is nothing to search by yet, since only people's labels can rank the settings. "
                "To start with none, run `deciderflow run`, and then label with `deciderflow serve --review`."
            )
        self._stages.split("test").unlink()
        self.machine = detect_machine(self.params.hardware.device)
        self._inputs: dict[str, dict[str, bytes]] = {}
        own = TrainInput.read(self._stages.inputs("train")).model_dump_json()
        searched = self.params.search.model_dump_json(exclude={"scheduler"})
        data = "".join(file_hash(scratch.data / name) for name in DATA_FILES)
        self.study = text_hash(own + searched + data)[:16]

    @cached_property
    def records(self) -> list[Record]:
        return learnt_records(self._stages)

    @cached_property
    def folds(self) -> NDArray[np.intp]:
        """Of the training records, which are the last of `records`."""
        return fold_numbers(self.records[len(open_split(self._stages, "validation")) :])

    @property
    def fixed(self) -> bool:
        return fixed_questions(self._stages).complete

    @cached_property
    def _foreign(self) -> bool:
        inputs = PrepareDataInput.read(self._stages.inputs("prepare_data"))
        seen = survey(self._workspace, inputs.data, [*inputs.files["train"], *inputs.added])
        return bool(seen and seen.foreign)

    def candidate(self, values: Mapping[str, Any], proposal: dict[str, Any] | None = None) -> Candidate:
        """Raises UserError for settings that are invalid, or that this machine cannot train."""
        # An English base would win ties by being cheaper, and then clear nothing that it cannot read.
        if values.get("model.base") in ENGLISH_BASES and self._foreign and not self.params.search.space:
            values = {**values, "model.base": MULTILINGUAL_BASE}
        unset = self._unsuited(values)
        with _quietly():
            params = self._resolve({**dict.fromkeys(unset, UNSET), **values})
            # One split for all, though a default may follow the kind.
            share = (
                {"data.validation_share": self.params.data.validation_share} if params.data != self.params.data else {}
            )
            inputs, kind = TrainInput.read(self._stages.inputs("train")), KINDS[params.model.kind]
            if self.params.search.stock_only and not params.model.is_decoder:
                raise UserError("Stock decider-ai cannot serve it.")
            setup = TrainingSetup.of(self._stages, inputs, params.hardware)
            forecast, findings = kind.forecast_run(setup, self.machine, shutil.disk_usage(self._workspace.root).free)
        refuse_errors(findings)
        key = text_hash(inputs.model_dump_json())
        self._inputs[key] = self._stage_files(inputs)
        resolved = params.model_dump(mode="json")
        return Candidate(
            overrides={**{name: resolved[name.split(".")[0]][name.split(".")[1]] for name in unset}, **values, **share},
            proposal=proposal or {},
            key=key,
            sort=f"{params.model.kind} {params.model.method}",
            cost=(params.model.is_decoder, forecast.weights),
            forecast=forecast.seconds,
        )

    def files(self, candidate: Candidate) -> dict[str, bytes]:
        paths = [*(self._stages.data / name for name in DATA_FILES), *self._stages.data.glob("replay.arrow")]
        data = {path.name: path.read_bytes() for path in paths}
        if candidate.fold is not None:
            train, held_out = data["train.arrow"], self.folds == candidate.fold
            data |= {"train.arrow": _filtered(train, ~held_out), FOLD_FILE: _filtered(train, held_out)}
        # A fold's trial may be from an earlier run of the search.
        inputs = self._inputs.get(candidate.key) or self._inputs[self.candidate(candidate.overrides).key]
        return {f"out/data/{name}": content for name, content in data.items()} | inputs

    def is_trained(self, candidate: Candidate) -> bool:
        """Whether the model in out/ is this very one."""
        out = self._workspace
        if candidate.fold is not None:
            return False
        if not (out.inputs("train").exists() and (out.calibration / LOGITS_FILE).exists() and out.train.is_dir()):
            return False
        run, inputs = TrainingRun.of(out.train), TrainInput.read(out.inputs("train"))
        files = {"train": "train.arrow", "validation": "validation.arrow", "questions": "questions.json"}
        return (
            text_hash(inputs.model_dump_json()) == candidate.key
            and (run.code, run.base, run.train.model_dump()) == (inputs.code, inputs.base, inputs.train.model_dump())
            and run.model.model_dump()
            == TrainingSetup.of(self._stages, inputs, self.params.hardware).model.model_dump()
            and ModelFolder(out.model).run == run.mlflow_run
            and all(file_hash(out.data / name) == file_hash(self._stages.data / name) for name in DATA_FILES)
            and all(run.hashes[name] == file_hash(out.data / file) for name, file in files.items())
        )

    def trained_outcome(self) -> Outcome:
        run = TrainingRun.of(self._workspace.train)
        known = Batch(tags={"trained_in": run.mlflow_run})
        return measured(self._workspace, self.params.hardware.device).model_copy(
            update={"seconds": run.seconds, "records": [known]}
        )

    def _unsuited(self, values: Mapping[str, Any]) -> list[str]:
        """The user's keys that a candidate outdates. Within one kind, a space of the user's changes only its own."""
        own, given = self.params.model, read_given(self._workspace, self._overrides).values
        chosen = [f"{section}.{name}" for section in ("model", "train") for name in given.get(section) or ()]
        if values.get("model.kind", own.kind) != own.kind:
            outdated = chosen
        elif values.get("model.method", own.method) != own.method and not self.params.search.space:
            outdated = [key for key in chosen if key.startswith("train.")]
        else:
            outdated = []
        outdated += [
            key for key in chosen if key == "model.revision" and values.get("model.base", own.base) != own.base
        ]
        return [key for key in dict.fromkeys(outdated) if key not in (*KEPT, *values, *FOR_TRIALS)]

    def _resolve(self, values: Mapping[str, Any]) -> Params:
        self._call_stage(self._stages, "validate_params", {**self._overrides, **values})
        return Params.read(self._stages.resolved_params)

    def _stage_files(self, inputs: TrainInput) -> dict[str, bytes]:
        """No trial needs a guard."""
        files: dict[str, bytes] = {}
        bases = {
            name: self._portable(base, name, files) for name in ("base", "teacher") if (base := getattr(inputs, name))
        }
        calibrate = CalibrateInput.read(self._stages.inputs("calibrate")).model_copy(update={"encoder": None})
        return files | {
            "out/inputs/train.json": inputs.model_copy(update=bases).model_dump_json().encode(),
            "out/inputs/calibrate.json": calibrate.model_dump_json().encode(),
            "out/params.json": self._stages.resolved_params.read_bytes(),
        }

    def _portable(self, base: Base, name: str, files: dict[str, bytes]) -> Base:
        """A base in the workspace is named by its whole path here, and travels to other machines among `files`."""
        if not base.is_folder:
            return base
        folder = base.folder(self._workspace.root).resolve()
        if not (self.params.search.scheduler and folder.is_relative_to(self._workspace.root.resolve())):
            return base.model_copy(update={"name": str(folder)})
        files |= {
            f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }
        return base.model_copy(update={"name": f"./{name}"})


@contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("deciderflow")
    before = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(before)


def fold_numbers(records: Sequence[Record]) -> NDArray[np.intp]:
    """A group stays together."""
    groups = group_numbers(records)
    return np.asarray(np.random.default_rng(0).permutation(groups.max(initial=0) + 1)[groups] % FOLDS)


def _filtered(file: bytes, chosen: NDArray[np.bool_]) -> bytes:
    """An Arrow file with these rows of another."""
    table = pa.ipc.open_file(file).read_all()
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table.filter(chosen))
    return bytes(sink.getvalue())
