"""`deciderflow search`: the flow, with no server to set up."""

import math
import signal
import time
from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.lease import holding_lease
from deciderflow.core.workspace import Workspace
from deciderflow.flows.run import RECORD_SECONDS, check_server, prefect_api
from deciderflow.training.config.loading import check_params


def check_budget(minutes: float | None, trials: int | None) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise UserError(f"--minutes {minutes:g}: give a time above 0, such as 10.")
    if trials is not None and trials < 1:
        raise UserError(f"--trials {trials}: give 1 or more.")


def search_workspace(
    workspace: Workspace, overrides: dict[str, Any], minutes: float | None, trials: int | None, apply: bool
) -> None:
    """For a process of its own: it takes over SIGTERM, and Prefect's settings in the environment."""
    check_budget(minutes, trials)
    check_params(workspace, overrides)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started = time.time()
    with holding_lease(workspace), prefect_api(workspace):
        from deciderflow.flows.prefect_internals import send_waiting_records
        from deciderflow.flows.search import search

        check_server()
        try:
            state = search(str(workspace.root), minutes, trials, apply, overrides, started, return_state=True)
        finally:
            send_waiting_records(RECORD_SECONDS)
    if not state.is_completed():
        raise UserError(state.message)
