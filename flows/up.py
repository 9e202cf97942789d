"""`deciderflow up`: the Prefect server, the deployment and the MLflow UI, until Ctrl-C."""

import logging
import os
import sys
import time
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, NamedTuple

import httpx
import psutil

from deciderflow.core.errors import UserError
from deciderflow.core.processes import identity
from deciderflow.core.tracking.runs import public_text, settle_runs
from deciderflow.core.tracking.store import artifact_root, connect, experiment_id, experiment_name, tracking_uri
from deciderflow.core.workspace import Workspace
from deciderflow.flows.services import Addresses, Service, address, free_port, prefect_server, prefect_settings, serving

log = logging.getLogger(__name__)

LOOK_SECONDS = 2


class Schedules(NamedTuple):
    pipeline: str | None
    monitor: str
    traffic: str  # the file that the monitor reads


def serve_workspace(workspace: Workspace, host: str, prefect_port: int, mlflow_port: int, schedules: Schedules) -> None:
    if (present := Addresses.of(workspace)).serves(workspace):
        raise UserError(f"`deciderflow up` already serves this workspace, at {present.prefect}.")
    remote = tracking_uri(workspace).startswith(("http", "databricks"))  # which has its own UI
    _check_ports(host, {"--prefect-port": prefect_port} | ({} if remote else {"--mlflow-port": mlflow_port}))
    _check_schedule("--cron", schedules.pipeline)
    _check_schedule("--monitor-cron", schedules.monitor)
    addresses = Addresses(
        prefect=address(host, prefect_port),
        mlflow=public_text(tracking_uri(workspace)) if remote else address(host, mlflow_port),
        server=identity(psutil.Process()),
        experiment="" if remote else experiment_id(connect(workspace), workspace, experiment_name(workspace)),
        root=str(workspace.root),
    )
    log.info("Starting the servers.")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        prefect = stack.enter_context(prefect_server(workspace, host, prefect_port, ui=True))
        mlflow = [] if remote else [stack.enter_context(_mlflow_server(workspace, host, mlflow_port))]
        prefect.wait_for(f"{addresses.prefect}/api/health")
        runner = stack.enter_context(_deployment(workspace, addresses, schedules))
        runner.wait_for(f"{addresses.prefect}/api/deployments/name/deciderflow/local")
        for server in mlflow:
            server.wait_for(f"{addresses.mlflow}/health")
        settle_runs(workspace)
        addresses.save(workspace)
        _announce(addresses)
        _keep_watch(workspace, addresses, [prefect, *mlflow, runner])


def _keep_watch(workspace: Workspace, addresses: Addresses, services: list[Service]) -> None:
    def wait() -> None:
        time.sleep(LOOK_SECONDS)
        for service in services:
            service.check()

    while not workspace.has_store:
        wait()
    from deciderflow.flows.watch import Watch

    with httpx.Client(base_url=f"{addresses.prefect}/api", trust_env=False, timeout=30) as api:
        watch = Watch(workspace, api)
        while True:
            watch.look()
            wait()


def _check_ports(host: str, ports: dict[str, int]) -> None:
    if len(set(ports.values())) < len(ports):
        raise UserError(f"{' and '.join(ports)} are the same. Give each server its own.")
    for option, port in ports.items():
        try:
            free_port(host, port)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such address"
            raise UserError(f"Cannot listen on {host}:{port}. {reason}. Choose another {option} or --host.") from None


def _check_schedule(option: str, cron: str | None) -> None:
    if cron is not None:
        from prefect.schedules import Cron

        try:
            Cron(cron)
        except ValueError:
            raise UserError(f"{option}: {cron!r} is no cron line. '0 3 * * *' means every day at 03:00 UTC.") from None


def _mlflow_server(workspace: Workspace, host: str, port: int) -> AbstractContextManager[Service]:
    connect(workspace)  # makes the store, and mends it after a move
    settings = {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(workspace),  # not an argument, since it may hold a password
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": artifact_root(workspace),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # several idle processes, for features that are not used
    }
    options = ["--host", host, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    return serving("MLflow", ["mlflow", "server", *options], settings, workspace.local / "mlflow.log")


def _deployment(workspace: Workspace, addresses: Addresses, schedules: Schedules) -> AbstractContextManager[Service]:
    settings = {
        **prefect_settings(workspace, addresses.prefect),
        "PREFECT_RUNNER_POLL_FREQUENCY": "2",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR",  # the stages' lines are on the console already
    }
    return serving(
        "The deployment",
        [__name__, str(workspace.root), *(part or "" for part in schedules)],
        settings,
        None,
    )


def _announce(addresses: Addresses) -> None:
    log.info(
        "Prefect  %s\nMLflow   %s\n\nIn another terminal, to try another target error and release nothing:\n"
        "  export PREFECT_API_URL=%s/api\n  %s\n\nCtrl-C stops all.",
        addresses.prefect,
        addresses.mlflow_runs,
        addresses.prefect,
        "prefect deployment run deciderflow/local --watch -p until=evaluate "
        """-p 'overrides={"evaluate.target_error": 0.1}'""",
    )


def main(workspace: str, cron: str, monitor_cron: str, traffic: str) -> None:
    """The process that serves the deployments."""
    import prefect
    from prefect.types.entrypoint import EntrypointType

    from deciderflow.flows.monitor import audit, monitor
    from deciderflow.flows.pipeline import pipeline
    from deciderflow.flows.search import search

    # `serve_workspace` waits for the last of them.
    flows: list[tuple[Any, str, dict[str, str], str | None]] = [
        (audit, "audit", {"traffic": traffic}, None),
        (monitor, "monitor", {"traffic": traffic}, monitor_cron),
        (search, "search", {}, None),
        (pipeline, "local", {}, cron or None),
    ]
    deployments = (
        flow.to_deployment(
            name,
            parameters={"workspace": workspace, **parameters},
            cron=schedule,
            paused=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for flow, name, parameters, schedule in flows
    )
    prefect.serve(*deployments, limit=1, print_starting_message=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
