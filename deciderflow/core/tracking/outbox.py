"""What a run has logged and MLflow has yet to receive. It waits on disk, so it outlives an outage and a kill."""

import logging
import shutil
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from filelock import FileLock
from pydantic import Field

from deciderflow.core.files import StoredFile
from deciderflow.core.params import last_section
from deciderflow.core.params.release import TrackingParams
from deciderflow.core.tracking.store import brief, connect, experiment_id
from deciderflow.core.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger(__name__)

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
STANDS_FOR = "stands_for_run"


class Batch(StoredFile):
    params: dict[str, str] = Field({})
    tags: dict[str, str] = Field({})
    metrics: list[tuple[str, float, int, int | None]] = Field([])  # name, value, milliseconds, step
    artifact: str | None = None
    status: Status | None = None


def outboxes(workspace: Workspace) -> Path:
    return workspace.local / "outbox"


def create_run(client: "MlflowClient", workspace: Workspace, tags: dict[str, str]) -> "Run":
    name = last_section(workspace, "tracking").get("experiment", TrackingParams().experiment)
    return client.create_run(experiment_id(client, workspace, name), tags=tags)


def find_run(client: "MlflowClient", workspace: Workspace, run_id: str) -> "Run":
    """The run, or one that stands for it where the store lacks it, as in a fresh clone, or it was deleted."""
    from mlflow.exceptions import MlflowException

    try:
        run = client.get_run(run_id)
        if run.info.lifecycle_stage == "active":
            return run
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    found = client.search_runs(experiments, f"tags.{STANDS_FOR} = '{run_id}'", max_results=1)
    return found[0] if found else create_run(client, workspace, {STANDS_FOR: run_id})


class Outbox:
    """One run's batches, in order. Whoever holds `lock` may post and deliver."""

    def __init__(self, workspace: Workspace, run_id: str) -> None:
        self.workspace = workspace
        self.run_id = run_id
        self.folder = outboxes(workspace) / run_id
        self.lock = FileLock(workspace.local / "locks" / run_id, thread_local=False)
        self.logged_steps: dict[str, set[int]] = {}

    @cached_property
    def client(self) -> "MlflowClient":
        return connect(self.workspace)

    def waiting(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.json"))

    def post(self, batch: Batch, artifact: Path | None = None) -> None:
        waiting = self.waiting()
        name = f"{max(time.time_ns(), int(waiting[-1].stem) + 1 if waiting else 0)}"
        if artifact:  # copied, since a later stage may replace it before it is delivered
            (self.folder / name).mkdir(parents=True)
            if artifact.is_dir():
                shutil.copytree(artifact, self.folder / name / artifact.name, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(artifact, self.folder / name / artifact.name)
        batch.model_copy(update={"artifact": artifact and artifact.name}).write(self.folder / f"{name}.json")

    def deliver(self) -> str:
        """Send what waits, and return the id of the run that took it."""
        run = find_run(self.client, self.workspace, self.run_id)
        params = dict(run.data.params)
        for path in self.waiting():
            self.send_or_drop(run, params, Batch.read(path), path.with_suffix(""))
            path.unlink()
            shutil.rmtree(path.with_suffix(""), ignore_errors=True)
        return str(run.info.run_id)

    def send_or_drop(self, run: "Run", params: dict[str, str], batch: Batch, files: Path) -> None:
        """What a working store refuses twice must not hold up the rest, and with it the run's end."""
        for _ in range(2):
            try:
                return self.send(run, params, batch, files)
            except Exception as error:  # each kind of store fails in its own way
                self.client.get_run(run.info.run_id)  # raises in an outage, and the batch stays
                refusal = brief(error)
        log.warning("MLflow refused %s (%s).", batch.artifact or "some of the run's records", refusal)
        return self.send(run, params, Batch(status=batch.status), files)

    def send(self, run: "Run", params: dict[str, str], batch: Batch, files: Path) -> None:
        from mlflow.entities import Metric, Param, RunTag

        run_id = run.info.run_id
        # MLflow refuses a new value for a parameter, as when a run resumes on other hardware.
        changed = {f"latest.{key}": value for key, value in batch.params.items() if params.get(key, value) != value}
        new = {key: value for key, value in batch.params.items() if key not in params}
        metrics = {
            (name, step): Metric(name, value, milliseconds, step or 0)
            for name, value, milliseconds, step in batch.metrics
            if (run.data.metrics.get(name) != value if step is None else step not in self.steps_of(run, name))
        }
        tags = [RunTag(*tag) for tag in (batch.tags | changed).items()]
        self.client.log_batch(run_id, list(metrics.values()), [Param(*param) for param in new.items()], tags)
        params.update(new)
        for name, step in metrics:
            if step is not None:
                self.logged_steps[name].add(step)
        if batch.artifact:
            self.client.log_artifacts(run_id, str(files))
        if batch.status == "RUNNING":
            self.client.update_run(run_id, batch.status)
        elif batch.status:
            self.client.set_terminated(run_id, batch.status, end_time=int(files.name) // 1_000_000)

    def steps_of(self, run: "Run", name: str) -> set[int]:
        if name not in self.logged_steps:
            history = self.client.get_metric_history(run.info.run_id, name) if name in run.data.metrics else []
            self.logged_steps[name] = {metric.step for metric in history}
        return self.logged_steps[name]
