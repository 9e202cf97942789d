"""What the owner can do from the first page: retrain, roll back, pause, and look for drift."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Index
from deciderflow.core.lease import is_busy
from deciderflow.core.workspace import Workspace
from deciderflow.data.forgotten import FORGOTTEN_FILE
from deciderflow.monitoring.drift import Drift
from deciderflow.serving.pages.jobs import Job

if TYPE_CHECKING:
    from deciderflow.monitoring.live import Review

DRIFT_SECONDS, LEAST_DRIFT_ROWS = 6 * 3600, 100


class Controls:
    def __init__(self, workspace: Workspace, review: "Review | None", log_file: Path | None) -> None:
        self.workspace, self._review, self._log_file = workspace, review, log_file
        self.job: Job | None = None  # the last that changes the releases
        self._drift: tuple[Job, object, int] | None = None  # with what it was started on
        self._turn = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self.job and self.job.is_running) or is_busy(self.workspace)

    @property
    def has_traffic(self) -> bool:
        return bool(self._review or self._log_file)

    def retrain(self) -> None:
        self._start("Retraining", [["add"], ["run"]] if self._review else [["run"]])
        if self._review:
            from deciderflow.monitoring.agenda import mark_retrained

            mark_retrained(self._review)

    def retrain_if_due(self) -> None:
        from deciderflow.monitoring.agenda import due_retraining

        if self._review and due_retraining(self._review) is not None:
            with suppress(UserError):  # it is due again at the next label
                self.retrain()

    def promote(self, name: str) -> None:
        version = Index.of(self.workspace).require(name).name
        self._start(f"Switching to {version}", [["promote", version]])

    def look_for_drift(self, rows: int = 0) -> None:
        if self.has_traffic and not (self._drift and self._drift[0].is_running):
            files = [] if self._review else [str(self._log_file)]
            self._drift = Job(self.workspace, "Looking for drift", [["drift", "--json", *files]]), self._stamp, rows

    def drift(self, rows: int, *, is_cheap: bool) -> tuple[Job | None, Drift | None]:
        """The last look, and what it found. Where it `is_cheap`, a new one starts once the traffic has moved on."""
        job, stamp, then = self._drift or (None, None, 0)
        if job and not job.is_running and stamp != self._stamp:
            job = self._drift = None
        is_stale = not job or rows >= 1.5 * then or (rows > then and time.time() - job.started > DRIFT_SECONDS)
        if is_cheap and rows >= LEAST_DRIFT_ROWS and is_stale and not self.is_busy:
            self.look_for_drift(rows)
        if not self._drift or (job := self._drift[0]).is_running:
            return job, None
        _, brace, rest = job.output.partition('{\n  "')  # after its progress
        with suppress(ValidationError):
            return job, Drift.model_validate_json(brace + rest)
        return job, None

    @property
    def _stamp(self) -> object:
        """A look is out of date with another champion, and its examples may be of someone who is now forgotten."""
        forgotten = self.workspace.root / FORGOTTEN_FILE
        return Index.of(self.workspace).champion, forgotten.exists() and forgotten.stat().st_mtime_ns

    def _start(self, title: str, commands: list[list[str]]) -> None:
        with self._turn:
            if self.is_busy:
                raise UserError("Another run is using this workspace. Wait for it to end, and try again.")
            self.job = Job(self.workspace, title, commands)
