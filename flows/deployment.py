"""Serves the deployments. `deciderflow up` runs this with the workspace and the schedules."""

import sys
from typing import Any

import prefect
from prefect.types.entrypoint import EntrypointType

from deciderflow.flows.monitor import audit, monitor
from deciderflow.flows.pipeline import pipeline
from deciderflow.flows.search import search


def serve(workspace: str, cron: str, monitor_cron: str, traffic: str) -> None:
    # `up` waits for the last of them.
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
    serve(*sys.argv[1:])
