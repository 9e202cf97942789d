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
from pathlib import Path

from filelock import Timeout

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.tracking.outbox import Batch, Outbox, Status, create_run, outboxes
from deciderflow.core.tracking.store import brief, connect
from deciderflow.core.workspace import Workspace

log = logging.getLogger(__name__)

FLUSH_SECONDS = 5
TAGS_FROM_ENVIRONMENT = {
    "prefect.flow_run_id": "DECIDERFLOW_PREFECT_RUN",
    "prefect.flow_run_url": "DECIDERFLOW_PREFECT_URL",
    "dvc.experiment": "DVC_EXP_NAME",
}


def legal_name(name: str) -> str:
    """Question ids are users' text, and MLflow wants names that are safe as relative paths."""
    parts = re.sub(r"[^\w\-. /]", "_", name[:240]).split("/")
    return "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)


def public_text(value: object) -> str:
    """Without this machine's folders, or the credentials and query of an address."""
    if isinstance(value, list | tuple):
        return json.dumps([public_text(item) if isinstance(item, str) else item for item in value], ensure_ascii=False)
    text = re.sub(r"^(\w+://)(?:[^/]*@)?([^?\s]*)\S*$", r"\1\2", str(value))
    return (Path(text).name if _names_files(text) else text)[:6000]


def _names_files(text: str) -> bool:
    """As an absolute path or glob. pathlib raises for a text that is too long to be one."""
    return os.path.isabs(text) and (os.path.exists(text) or any(glob.iglob(text, recursive=True)))  # noqa: PTH110, PTH117, PTH207


def flat_texts(mapping: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    texts: dict[str, str] = {}
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            texts |= flat_texts(value, f"{prefix}{key}.")
        else:
            texts[legal_name(f"{prefix}{key}")] = public_text(value)
    return texts


class Tracker:
    def __init__(self, outbox: Outbox) -> None:
        self.run_id = outbox.run_id
        self._outbox = outbox
        self._metrics: list[tuple[str, float, int, int | None]] = []
        self._posting = threading.Lock()
        self._reachable = True

    def log_params(self, params: Mapping[str, object]) -> None:
        """Nested mappings become dotted keys."""
        self.post(Batch(params=flat_texts(params)))

    def set_tags(self, tags: Mapping[str, object]) -> None:
        self.post(Batch(tags=flat_texts(tags)))

    def log_metrics(self, metrics: Mapping[str, float | None], step: int | None = None) -> None:
        """A step that a metric has already is skipped. Without a step, the value supersedes the last one."""
        now = int(time.time() * 1000)
        with self._posting:
            for name, value in metrics.items():
                if value is not None and math.isfinite(value):
                    self._metrics.append((legal_name(name), float(value), now, step))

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


def start_run(workspace: Workspace) -> str:
    from mlflow.exceptions import MlflowException

    tags = {tag: os.environ[name] for tag, name in TAGS_FROM_ENVIRONMENT.items() if os.environ.get(name)}
    if url := tags.get("prefect.flow_run_url"):
        tags["mlflow.note.content"] = f"Started by [this Prefect run]({url})."
    try:
        return str(create_run(connect(workspace), workspace, tags).info.run_id)
    except MlflowException as error:
        failure = f"MLflow cannot start a run ({brief(error)})."
        if error.get_http_status_code() in (401, 403):
            raise UserError(f"{failure} Check MLFLOW_TRACKING_TOKEN, or the user's name and password.") from None
        raise TransientError(f"{failure} Check MLFLOW_TRACKING_URI.") from None


@contextmanager
def flushing(tracker: Tracker) -> Iterator[None]:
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
            with flushing(tracker):
                yield tracker
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            tracker.close(status)


def settle_runs(workspace: Workspace) -> None:
    """Deliver what earlier processes left behind, and end the runs of those that were killed."""
    for folder in sorted(outboxes(workspace).glob("*")):
        outbox = Outbox(workspace, folder.name)
        with suppress(Timeout), outbox.lock.acquire(timeout=0):  # a held lock means a live run
            if folder.exists():
                statuses = [Batch.read(path).status for path in outbox.waiting()[-1:]]
                last = statuses[0] if statuses else None
                Tracker(outbox).close(last if last and last != "RUNNING" else "KILLED")
