"""`deciderflow up`."""

import signal
from typing import Annotated

from typer import Option

from deciderflow.cli.shared import current_workspace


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
