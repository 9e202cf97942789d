"""The commands that run the pipeline: `run`, `search`, `up` and `stage`."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deciderflow.cli.shared import Assignments, current_workspace, overrides_of


def run(
    assignments: Assignments = None,
    until: Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")] = None,
) -> None:
    """Run the stages that are out of date, as a Prefect flow."""
    from deciderflow.flows.run import run_workspace

    # `Workspace.run` starts a process for this, and here is one already.
    run_workspace(current_workspace(), overrides_of(assignments), until)


def search(
    minutes: Annotated[
        float | None, Option(metavar="M", help="The budget. Default: 10, unless --trials is given.")
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="The most trials.")] = None,
    apply: Annotated[bool, Option("--apply", help="Write the winner into params.yaml.")] = False,
    assignments: Assignments = None,
) -> None:
    """Find the best kind, base, method and rate, without the test set."""
    from deciderflow.flows.search_command import search_workspace

    search_workspace(current_workspace(), overrides_of(assignments), minutes, trials, apply)


def up(
    host: Annotated[str, Option(help="The address to listen on. Neither server asks for a login.")] = "127.0.0.1",
    prefect_port: Annotated[int, Option(min=1, max=65535, metavar="PORT", help="Prefect's API and UI.")] = 4200,
    mlflow_port: Annotated[int, Option(min=1, max=65535, metavar="PORT", help="The MLflow UI.")] = 5000,
    cron: Annotated[str | None, Option(help="Also run on this schedule, in UTC, as in '0 3 * * *'.")] = None,
    traffic: Annotated[str, Option(metavar="FILE", help="The server's --log, for the monitor.")] = "traffic.jsonl",
    monitor_cron: Annotated[str, Option(help="When the monitor looks for drift, in UTC.")] = "0 6 * * *",
) -> None:
    """Serve Prefect, the deployments and the MLflow UI until Ctrl-C."""
    for number in (signal.SIGTERM, signal.SIGINT):  # a shell's background job starts with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    current_workspace().up(host, prefect_port, mlflow_port, cron, traffic=traffic, monitor_cron=monitor_cron)


def stage(name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Run one stage, stale or not. This is what dvc.yaml calls."""
    from deciderflow.core.workspace import Workspace
    from deciderflow.flows.stage import run_stage

    run_stage(Workspace(Path.cwd()), name)
