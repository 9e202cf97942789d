"""The Prefect flow: one task for each stage in dvc.yaml."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import State, flow, get_client, get_run_logger, task
from prefect.artifacts import create_link_artifact, create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import deployment, flow_run
from prefect.settings import get_current_settings
from prefect.states import Completed, Crashed, Failed

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.files import write_text
from deciderflow.core.formats.versions import last_release
from deciderflow.core.lease import holding_lease
from deciderflow.core.params.given import COMMAND_LINE
from deciderflow.core.tracking.runs import public_text, settle_runs
from deciderflow.core.workspace import Workspace
from deciderflow.evaluation.tracking import report_artifact
from deciderflow.flows.prefect_internals import begin_flow
from deciderflow.flows.repro import DvcOutput, read_stages, reproduce, stage_environment
from deciderflow.flows.services import Addresses
from deciderflow.flows.worker import stop_workers
from deciderflow.registry.outcome import RejectionError, check_release, training_run_id

RETRY_SECONDS: list[float] = [5, 30]
TRANSIENT = "Unavailable"
REJECTED = "Rejected"
ABANDONED = "Its process was killed. A later run of the workspace found it still open."


def _is_transient(_task: object, _task_run: object, state: State[Any]) -> bool:
    return state.name == TRANSIENT


@task(
    cache_policy=NO_CACHE,  # DVC is the cache
    retries=len(RETRY_SECONDS),
    retry_delay_seconds=RETRY_SECONDS,
    retry_condition_fn=_is_transient,
)
def stage_task(workspace: Workspace, name: str, environment: Callable[[], Mapping[str, str]]) -> State[Any]:
    """Failures are returned, since Prefect would log a traceback for a raised one."""
    logger = get_run_logger()
    output = DvcOutput(sys.stdout, logger.info)
    output.show(f"== {name}\n")
    try:
        reproduce(workspace, [name], environment(), output)
    except TransientError as error:
        logger.warning("%s", error)
        output.show(f"{error}\n")
        return Failed(name=TRANSIENT, message=str(error))
    except UserError as error:
        return Failed(message=str(error))
    return Completed(name="Cached", message=output.skipped) if output.skipped else Completed()


@flow(name="deciderflow", persist_result=False)
def pipeline(workspace: str, overrides: dict[str, Any] | None = None, until: str | None = None) -> State[Any]:
    """Train, evaluate and release a decision model, running only the stages that are out of date.

    Args:
        workspace: The workspace's absolute path.
        overrides: Parameters by dotted key, as in {"train.lr": 3e-4}.
        until: The last stage to run.
    """
    begin_flow()
    try:
        _run_stages(Workspace(Path(workspace)), overrides or {}, until)
    except RejectionError as error:
        return Failed(name=REJECTED, message=" ".join(str(error).split()))
    except UserError as error:
        return Failed(message=_as_told(str(error)))
    return Completed()


def _as_told(message: str) -> str:
    """A deployment has no command line, and Prefect shows a line break in a state as `\\n`."""
    return " ".join(message.replace(f"{COMMAND_LINE}: ", "overrides: ").split()) if deployment.id else message


def _run_stages(workspace: Workspace, overrides: dict[str, Any], until: str | None) -> None:
    names = read_stages(workspace, until)
    environment = stage_environment(overrides) | {
        "DECIDERFLOW_PREFECT_RUN": flow_run.id,
        "DECIDERFLOW_PREFECT_URL": public_text(f"{get_current_settings().ui_url}/runs/flow-run/{flow_run.id}"),
    }
    with holding_lease(workspace), _closing_abandoned_run(workspace):
        try:
            for name in names:
                # The environment goes as a function: Prefect may record a task's arguments, and it may hold secrets.
                state = stage_task.with_options(name=name, task_run_name=name)(
                    workspace, name, lambda: environment, return_state=True
                )
                if not state.is_completed():
                    raise UserError(f"{name} failed: {state.message}")
                _publish(workspace, name, [*names][-1])
        finally:
            stop_workers()
            settle_runs(workspace)
        if "register" in names:
            check_release(workspace)


def _publish(workspace: Workspace, name: str, last: str) -> None:
    """Put what a stage has made on the Prefect run's page."""
    if name == "train":
        run_id = training_run_id(workspace)
        create_link_artifact(
            Addresses.of(workspace).mlflow_run(run_id),
            link_text=f"MLflow run {run_id}",
            key="mlflow-run",
            description="The run that trained this model.",
        )
    elif name == last and name in ("evaluate", "register"):
        release = last_release(workspace) if name == "register" else None
        verdict = [release.summary, *release.reasons, ""] if release else []
        lines = [*verdict, *(workspace.eval / "summary.txt").read_text(encoding="utf-8").splitlines()]
        path = report_artifact(workspace, release)
        link = Addresses.of(workspace).mlflow_run(training_run_id(workspace), f"/artifacts/{path}")
        text = "".join(f"    {part}\n" for line in lines for part in line.split("\n"))
        create_markdown_artifact(f"[The report]({link}) is `{path}` in the MLflow run.\n\n{text}", key="summary")


@contextmanager
def _closing_abandoned_run(workspace: Workspace) -> Iterator[None]:
    """Enter under the lease, which shows that the flow that left its id here is dead."""
    note = workspace.local / "flow_run"
    with suppress(FileNotFoundError, ValueError):
        _close(UUID(note.read_text()))
    write_text(note, flow_run.id)
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def _close(run_id: UUID) -> None:
    """A deployment's runner may have ended it already, and another server does not know it."""
    of_run = FlowRunFilter.model_validate({"id": {"any_": [run_id]}})
    with get_client(sync_client=True) as client:
        for task_run in client.read_task_runs(flow_run_filter=of_run):
            if task_run.state and not task_run.state.is_final():
                client.set_task_run_state(task_run.id, Crashed(message=ABANDONED), force=True)
        for run in client.read_flow_runs(flow_run_filter=of_run):
            if run.state and not run.state.is_final():
                client.set_flow_run_state(run.id, Crashed(message=ABANDONED), force=True)
