"""One MLflow run for each training. Logging never waits for MLflow, and never fails because MLflow does."""

import glob
import json
import logging
import math
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from filelock import FileLock, Timeout
from pydantic import Field

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.tracking.store import brief, connect, create_run, find_run
from deciderflow.core.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger(__name__)

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
OUTBOXES = "outbox"
FLUSH_SECONDS = 5
TAGS_FROM_ENVIRONMENT = {
    "prefect.flow_run_id": "DECIDERFLOW_PREFECT_RUN",
    "prefect.flow_run_url": "DECIDERFLOW_PREFECT_URL",
    "dvc.experiment": "DVC_EXP_NAME",
}


class Batch(StoredFile):
    params: dict[str, str] = Field({})
    tags: dict[str, str] = Field({})
    metrics: list[tuple[str, float, int, int | None]] = Field([])  # name, value, milliseconds, step
    artifact: str | None = None
    status: Status | None = None


class Outbox:
    """One run's batches, in order. Whoever holds `lock` may post and deliver.

    They wait on disk until MLflow has them, and so outlive an outage and a kill.
    """

    def __init__(self, workspace: Workspace, run_id: str) -> None:
        self.workspace = workspace
        self.run_id = run_id
        self.folder = workspace.local / OUTBOXES / run_id
        self.lock = FileLock(workspace.local / "locks" / run_id, thread_local=False)
        self._logged_steps: dict[str, set[int]] = {}

    @cached_property
    def _client(self) -> "MlflowClient":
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
        run = find_run(self._client, self.workspace, self.run_id)
        params = dict(run.data.params)
        for path in self.waiting():
            self._send_or_drop(run, params, Batch.read(path), path.with_suffix(""))
            path.unlink()
            shutil.rmtree(path.with_suffix(""), ignore_errors=True)
        return str(run.info.run_id)

    def _send_or_drop(self, run: "Run", params: dict[str, str], batch: Batch, files: Path) -> None:
        """What a working store refuses twice must not hold up the rest, and with it the run's end."""
        for _ in range(2):
            try:
                return self._send(run, params, batch, files)
            except Exception as error:  # each kind of store fails in its own way
                self._client.get_run(run.info.run_id)  # raises in an outage, and the batch stays
                refusal = brief(error)
        log.warning("MLflow refused %s (%s).", batch.artifact or "some of the run's records", refusal)
        return self._send(run, params, Batch(status=batch.status), files)

    def _send(self, run: "Run", params: dict[str, str], batch: Batch, files: Path) -> None:
        from mlflow.entities import Metric, Param, RunTag

        run_id = run.info.run_id
        # MLflow refuses a new value for a parameter, as when a run resumes on other hardware.
        changed = {f"latest.{key}": value for key, value in batch.params.items() if params.get(key, value) != value}
        new = {key: value for key, value in batch.params.items() if key not in params}
        metrics = {
            (name, step): Metric(name, value, milliseconds, step or 0)
            for name, value, milliseconds, step in batch.metrics
            if (run.data.metrics.get(name) != value if step is None else step not in self._steps_of(run, name))
        }
        tags = [RunTag(*tag) for tag in (batch.tags | changed).items()]
        self._client.log_batch(run_id, list(metrics.values()), [Param(*param) for param in new.items()], tags)
        params.update(new)
        for name, step in metrics:
            if step is not None:
                self._logged_steps[name].add(step)
        if batch.artifact:
            self._client.log_artifacts(run_id, str(files))
        if batch.status == "RUNNING":
            self._client.update_run(run_id, batch.status)
        elif batch.status:
            self._client.set_terminated(run_id, batch.status, end_time=int(files.name) // 1_000_000)

    def _steps_of(self, run: "Run", name: str) -> set[int]:
        if name not in self._logged_steps:
            history = self._client.get_metric_history(run.info.run_id, name) if name in run.data.metrics else []
            self._logged_steps[name] = {metric.step for metric in history}
        return self._logged_steps[name]


class Tracker:
    def __init__(self, outbox: Outbox) -> None:
        self.run_id = outbox.run_id
        self._outbox = outbox
        self._metrics: list[tuple[str, float, int, int | None]] = []
        self._posting = threading.Lock()
        self._reachable = True

    def log_params(self, params: Mapping[str, object]) -> None:
        """Nested mappings become dotted keys."""
        self.post(Batch(params=_flat_texts(params)))

    def set_tags(self, tags: Mapping[str, object]) -> None:
        self.post(Batch(tags=_flat_texts(tags)))

    def log_metrics(self, metrics: Mapping[str, float | None], step: int | None = None) -> None:
        """A step that a metric has already is skipped. Without a step, the value supersedes the last one."""
        now = int(time.time() * 1000)
        with self._posting:
            for name, value in metrics.items():
                if value is not None and math.isfinite(value):
                    self._metrics.append((_legal_name(name), float(value), now, step))

    def log_artifact(self, path: Path) -> None:
        self.post(Batch(), path)

    def post(self, batch: Batch, artifact: Path | None = None) -> None:
        with self._posting:
            self._outbox.post(batch.model_copy(update={"metrics": [*batch.metrics, *self._metrics]}), artifact)
            self._metrics = []

    def flush(self) -> bool:
        """Whether MLflow now has everything."""
        if self._metrics:
            self.post(Batch())
        if not self._outbox.waiting():
            return True
        try:
            self.run_id = self._outbox.deliver()
            self._reachable = True
        except Exception as error:  # each kind of store fails in its own way, and none may stop a training
            if self._reachable:
                log.warning("MLflow takes nothing just now (%s). The records are kept, and sent later.", brief(error))
            self._reachable = False
        return self._reachable

    def close(self, status: Status) -> None:
        self.post(Batch(status=status))
        if self.flush():
            shutil.rmtree(self._outbox.folder)


def description(*paragraphs: str) -> dict[str, str]:
    """The tag that MLflow shows at the top of a run's page."""
    url = os.environ.get(TAGS_FROM_ENVIRONMENT["prefect.flow_run_url"])
    text = "\n\n".join([*paragraphs, *([f"Started by [this Prefect run]({url})."] if url else [])])
    return {"mlflow.note.content": text} if text else {}


def start_run(workspace: Workspace) -> str:
    from mlflow.exceptions import MlflowException

    tags = {tag: os.environ[name] for tag, name in TAGS_FROM_ENVIRONMENT.items() if os.environ.get(name)}
    try:
        return str(create_run(connect(workspace), workspace, tags | description()).info.run_id)
    except MlflowException as error:
        failure = f"MLflow cannot start a run ({brief(error)})."
        if error.get_http_status_code() in (401, 403):
            raise UserError(f"{failure} Check MLFLOW_TRACKING_TOKEN, or the user's name and password.") from None
        raise TransientError(f"{failure} Check MLFLOW_TRACKING_URI.") from None


@contextmanager
def tracked_run(workspace: Workspace, run_id: str | None = None) -> Iterator[Tracker]:
    """Start a run, or reopen the one named. It ends FINISHED, FAILED, or KILLED on KeyboardInterrupt."""
    settle_runs(workspace)
    outbox = Outbox(workspace, run_id or start_run(workspace))
    with outbox.lock:
        tracker = Tracker(outbox)
        status: Status = "FAILED"
        try:
            tracker.post(Batch(status="RUNNING"))
            tracker.flush()
            with _flushing(tracker):
                yield tracker
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            tracker.close(status)


def settle_runs(workspace: Workspace) -> None:
    """Deliver what earlier processes left behind, and end the runs of those that were killed."""
    for folder in sorted(workspace.local.glob(f"{OUTBOXES}/*")):
        outbox = Outbox(workspace, folder.name)
        with suppress(Timeout), outbox.lock.acquire(timeout=0):  # a held lock means a live run
            if folder.exists():
                last = Batch.read(waiting[-1]).status if (waiting := outbox.waiting()) else None
                Tracker(outbox).close(last if last and last != "RUNNING" else "KILLED")


def public_text(value: object) -> str:
    """Without this machine's folders, or the credentials and query of an address."""
    if isinstance(value, list | tuple):
        return json.dumps([public_text(item) if isinstance(item, str) else item for item in value], ensure_ascii=False)
    text = re.sub(r"^(\w+://)(?:[^/]*@)?([^?\s]*)\S*$", r"\1\2", str(value))
    return (Path(text).name if _names_files(text) else text)[:6000]


def _names_files(text: str) -> bool:
    """As an absolute path or glob. pathlib raises for a text that is too long to be one."""
    return os.path.isabs(text) and (os.path.exists(text) or any(glob.iglob(text, recursive=True)))  # noqa: PTH110, PTH117, PTH207


def _legal_name(name: str) -> str:
    """Question ids are users' text, and MLflow wants names that are safe as relative paths."""
    parts = re.sub(r"[^\w\-. /]", "_", name[:240]).split("/")
    return "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)


def _flat_texts(mapping: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    texts: dict[str, str] = {}
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            texts |= _flat_texts(value, f"{prefix}{key}.")
        else:
            texts[_legal_name(f"{prefix}{key}")] = public_text(value)
    return texts


@contextmanager
def _flushing(tracker: Tracker) -> Iterator[None]:
    ended = threading.Event()

    def flush_until_ended() -> None:
        while not ended.wait(FLUSH_SECONDS):
            tracker.flush()

    thread = threading.Thread(target=flush_until_ended, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
