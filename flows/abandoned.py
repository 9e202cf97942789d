"""A flow that is killed cannot end its Prefect run, so the workspace's next flow does."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import flow_run
from prefect.states import Crashed

from deciderflow.core.files import write_text
from deciderflow.core.workspace import Workspace

MESSAGE = "Its process was killed. A later run of the workspace found it still open."


@contextmanager
def closing_abandoned_run(workspace: Workspace) -> Iterator[None]:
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
        for task in client.read_task_runs(flow_run_filter=of_run):
            if task.state and not task.state.is_final():
                client.set_task_run_state(task.id, Crashed(message=MESSAGE), force=True)
        for run in client.read_flow_runs(flow_run_filter=of_run):
            if run.state and not run.state.is_final():
                client.set_flow_run_state(run.id, Crashed(message=MESSAGE), force=True)
