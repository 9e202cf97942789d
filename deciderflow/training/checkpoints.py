"""Checkpoints on disk: safetensors and JSON, which load without executing code."""

import logging
import os
import shutil
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile, building, file_hash
from deciderflow.core.formats.training import WEIGHTS_FILE, StepRecord, ValidationRecord
from deciderflow.training.validation import ValidationState

log = logging.getLogger(__name__)
OPTIMIZER_FILE = "optimizer.safetensors"
PROGRESS_FILE = "progress.json"
Snapshot = tuple[dict[str, Tensor], dict[str, Tensor]]


class Progress(StoredFile):
    """Where a run stands. Its order of records and its dropout follow from the step."""

    format: int = 2
    base_revision: str
    optimizer: str
    qlora: bool | None = None  # whether the adapters learn beside weights in 4 bits; format 1 does not say
    step: int = 0
    epoch: float = 0
    seconds: float = 0
    standing: ValidationState = ValidationState()
    steps: tuple[StepRecord, ...] = ()
    validations: tuple[ValidationRecord, ...] = ()
    hashes: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it


def read_progress(folder: Path) -> Progress:
    """Raises UserError unless every file of the checkpoint is as it was written."""
    if not (folder / PROGRESS_FILE).is_file():
        raise UserError(f"{folder} is no checkpoint: it has no {PROGRESS_FILE}.")
    progress = Progress.read(folder / PROGRESS_FILE)
    for name, expected in progress.hashes.items():
        if not (folder / name).is_file() or file_hash(folder / name) != expected:
            raise UserError(f"{folder / name} is damaged or missing.")
    return progress


def read_snapshot(folder: Path) -> Snapshot:
    return load_file(folder / WEIGHTS_FILE), load_file(folder / OPTIMIZER_FILE)


class Checkpoints:
    """An unfinished run's newest checkpoints, and the best one that each of them points to."""

    def __init__(self, folder: Path, keep: int) -> None:
        self._folder = folder
        self._keep = keep
        self._best_of: dict[int, int] = {}
        self._passed_over: set[int] = set()

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step:08d}"

    def save(self, progress: Progress, snapshot: Snapshot) -> None:
        try:
            with building(self.path(progress.step)) as draft:
                for name, tensors in zip((WEIGHTS_FILE, OPTIMIZER_FILE), snapshot, strict=True):
                    save_file(tensors, draft / name)
                hashes = {name: file_hash(draft / name) for name in (WEIGHTS_FILE, OPTIMIZER_FILE)}
                progress.model_copy(update={"hashes": hashes}).write(draft / PROGRESS_FILE)
                # On the disk before the older ones go, in case the power does too.
                for path in draft.iterdir():
                    with path.open("r+b") as stream:
                        os.fsync(stream)
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"Could not write a checkpoint in {self._folder} ({error}). The last good one is kept: "
                "free some disk space and run the same command to resume."
            ) from None
        self._best_of[progress.step] = progress.standing.best_step
        self._prune()

    def newest(self) -> Progress | None:
        """The newest checkpoint that is whole, and whose best is whole too."""
        for step in reversed(self._steps()):
            try:
                progress = read_progress(self.path(step))
                if progress.standing.best_step != step:
                    read_progress(self.path(progress.standing.best_step))
            except UserError as error:
                if step not in self._passed_over:
                    log.warning("Passing over the checkpoint of step %d: %s", step, error)
                self._passed_over.add(step)
            else:
                self._best_of[step] = progress.standing.best_step
                return progress
        return None

    def _steps(self) -> list[int]:
        return sorted(int(path.name.removeprefix("step-")) for path in self._folder.glob("step-*"))

    def _prune(self) -> None:
        newest = sorted(self._best_of)[-self._keep :]
        for step in set(self._steps()) - {*newest, *(self._best_of[step] for step in newest)}:
            shutil.rmtree(self.path(step))
        for draft in self._folder.glob(".*.draft"):
            shutil.rmtree(draft)
