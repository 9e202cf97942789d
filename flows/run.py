"""`deciderflow run` and `search`: their flows with no server to set up, and no Prefect at all when nothing is stale."""

import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from deciderflow.core.console import print_bare_messages
from deciderflow.core.environment import switch_off_telemetry
from deciderflow.core.errors import TransientError, UserError, disk_faults
from deciderflow.core.lease import holding_lease
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.given import Overrides, overrides_from_environment
from deciderflow.core.params.search import check_budget
from deciderflow.core.processes import OutputForwarder, PipedChild, telling_parent
from deciderflow.core.workspace import Workspace
from deciderflow.flows.repro import DvcOutput, any_stale, read_stages, reproduce, stage_environment
from deciderflow.flows.worker import stop_workers, worker_in
from deciderflow.registry.outcome import RejectionError, check_release, closing_lines, training_run_id

if TYPE_CHECKING:
    from prefect import State

log = logging.getLogger("deciderflow.flows.run")  # also as __main__

RECORD_SECONDS = 15


def run_workspace(workspace: Workspace, overrides: dict[str, Any], until: str | None) -> None:
    """For a process of its own: it takes over SIGTERM, and Prefect's settings in the environment."""
    stages = read_stages(workspace, until)
    check_params(workspace, overrides)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with holding_lease(workspace):
        try:
            if not _finish_if_current(workspace, stages, overrides):
                _run_pipeline(workspace, overrides, list(stages))
        finally:
            stop_workers()
        _print_result(workspace, list(stages))


def search_workspace(
    workspace: Workspace, overrides: dict[str, Any], minutes: float | None, trials: int | None, apply: bool
) -> None:
    """For a process of its own, as `run_workspace` is."""
    check_budget(minutes, trials)
    check_params(workspace, overrides)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started = time.time()
    with holding_lease(workspace), _prefect_api(workspace):
        from deciderflow.flows.search import search

        state = _call_flow(search, str(workspace.root), minutes, trials, apply, overrides, started)
    if not state.is_completed():
        raise UserError(state.message)


def run_in_child(workspace: Workspace, overrides: Overrides, command: str, *arguments: object) -> None:
    """`run` or `search`, leaving the caller's signals, environment and event loop alone. A rejection is no error."""
    child = PipedChild([__name__, command, json.dumps(arguments)], stage_environment(overrides), workspace.root)
    if child.follow(output := OutputForwarder(sys.stdout)):
        raise output.failure or UserError(f"The run stopped. {output.cause()}")


def main(command: str, arguments: str) -> None:
    """The child of `run_in_child`."""
    commands: dict[str, Callable[..., None]] = {"run": run_workspace, "search": search_workspace}
    switch_off_telemetry()
    print_bare_messages()
    try:
        with telling_parent(), disk_faults(), suppress(RejectionError):
            commands[command](Workspace(Path.cwd()), dict(overrides_from_environment()), *json.loads(arguments))
    except KeyboardInterrupt:
        sys.exit(130)


def _finish_if_current(workspace: Workspace, stages: dict[str, bool], overrides: dict[str, Any]) -> bool:
    """Run the stages that always run, unless the first of them leave any other stale."""
    if not (workspace.root / "dvc.lock").exists():
        return False
    opening = list(takewhile(stages.__getitem__, stages))
    closing = [name for name in stages if stages[name] and name not in opening]
    cached = [name for name in stages if not stages[name]]
    environment = stage_environment(overrides)
    try:
        # In silence, since the flow runs these again if there is work.
        reproduce(workspace, opening, environment, DvcOutput(None if cached else sys.stdout))
        if cached and any_stale(workspace, cached, environment):
            return False
    except UserError:
        return False  # the flow shows it in full, and retries what is transient
    log.info("Everything is up to date.")
    if closing:
        try:
            reproduce(workspace, closing, environment, DvcOutput(sys.stdout))
        except TransientError:
            return False
    return True


def _run_pipeline(workspace: Workspace, overrides: dict[str, Any], stages: list[str]) -> None:
    if "check_gpu" in stages:
        worker_in(workspace.root, stage_environment(overrides)).send(["preload"])  # while Prefect starts
    with _prefect_api(workspace):
        from deciderflow.flows.pipeline import REJECTED, pipeline

        state = _call_flow(pipeline, str(workspace.root), overrides, stages[-1])
        _wait_for_tasks(state.state_details.flow_run_id, len(stages))
    if not state.is_completed() and state.name != REJECTED:  # a rejection is reported below the results
        raise UserError(state.message)


@contextmanager
def _prefect_api(workspace: Workspace) -> Iterator[None]:
    """Point Prefect, before it is imported, at the user's server, or this workspace's `up`, or a server of our own."""
    from deciderflow.flows import services

    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # the stages' lines are there already
    addresses = services.Addresses.of(workspace)
    if os.environ.get("PREFECT_API_URL"):
        yield
    elif addresses.serves(workspace):
        os.environ.update(services.prefect_settings(workspace, addresses.prefect))
        yield
    else:
        log.info("Starting Prefect.")
        port = services.free_port()
        url = services.address(services.LOOPBACK, port)
        os.environ.update(services.prefect_settings(workspace, url), PREFECT_UI_URL=addresses.prefect)
        with services.prefect_server(workspace, services.LOOPBACK, port, ui=False) as server:
            import deciderflow.flows.pipeline  # noqa: F401  (while the server starts)

            server.wait_for(f"{url}/api/health")
            yield


def _call_flow(flow: Callable[..., "State[Any]"], *arguments: object) -> "State[Any]":
    from prefect import get_client

    from deciderflow.flows.prefect_internals import send_waiting_records

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise UserError(f"PREFECT_API_URL: no Prefect server answers there ({error}). Start it, or unset that.")
    try:
        return flow(*arguments, return_state=True)
    finally:
        send_waiting_records(RECORD_SECONDS)


def _wait_for_tasks(flow_run: UUID | None, count: int) -> None:
    """A server records tasks from their events, a moment late, and ours is about to stop."""
    import httpx
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    of_run = FlowRunFilter.model_validate({"id": {"any_": [flow_run]}})
    deadline = time.monotonic() + RECORD_SECONDS
    with get_client(sync_client=True) as client, suppress(httpx.HTTPError):
        while time.monotonic() < deadline:
            states = [task.state for task in client.read_task_runs(flow_run_filter=of_run) if task.state]
            if sum(state.is_completed() for state in states) == count or any(state.is_failed() for state in states):
                return
            time.sleep(0.2)


def _print_result(workspace: Workspace, names: list[str]) -> None:
    """Below the verdict, which the last stage has just printed."""
    if "train" in names:
        log.info("\nTrained in MLflow run %s. `deciderflow up` shows it.", training_run_id(workspace))
    if "evaluate" in names:
        log.info("\n%s", (workspace.eval / "summary.txt").read_text(encoding="utf-8").rstrip())
    if "register" in names:
        from deciderflow.monitoring.status import is_reviewed

        reviewed = True  # as the register stage takes a store that does not answer
        with suppress(UserError):
            reviewed = is_reviewed(workspace)
        log.info("\n%s", "\n".join(closing_lines(workspace, is_reviewed=reviewed)))
        check_release(workspace)
    elif "evaluate" in names:
        log.info("\nReport: out/eval/report.html")


if __name__ == "__main__":
    main(*sys.argv[1:])
