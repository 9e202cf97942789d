"""The Prefect flows over real traffic. Each fails when a person must act, so that Prefect's notifications can fire."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Completed, Failed

from deciderflow.core.errors import UserError
from deciderflow.core.formats.audit import AUDITS
from deciderflow.core.workspace import Workspace, user_path
from deciderflow.flows.prefect_internals import begin_flow, logging_to_prefect

log = logging.getLogger("deciderflow.flows.monitor")


@flow(name="deciderflow", flow_run_name="monitor", persist_result=False)
def monitor(
    workspace: str,
    traffic: str = "traffic.jsonl",
    newest: int = 5000,
    rows: int = 200,
    retrain: bool = True,
    drift: bool = True,
) -> State[Any]:
    """Look for drift in the server's log, and draw the next audit.

    Under review it reads the store and draws no audit. It then reports grants, withdrawals and takeovers, and retrains.

    Args:
        workspace: The workspace's absolute path.
        traffic: The server's log, from the workspace.
        newest: How many of its last rows to compare.
        rows: How many rows to draw for the audit. 0: none.
        retrain: Under review, whether to retrain after `live.retrain_after` new labels.
        drift: Under review, whether to look for drift.
    """
    from deciderflow.monitoring.drift import measure_drift
    from deciderflow.monitoring.status import is_reviewed

    begin_flow()
    place = Workspace(Path(workspace))
    try:
        if is_reviewed(place):
            from deciderflow.flows.review import monitor_review

            with logging_to_prefect():
                return monitor_review(place, newest, retrain=retrain, drift=drift)
    except UserError as error:
        return Failed(message=str(error))
    if not (file := user_path(place.root, traffic)).exists() or not file.stat().st_size:
        return Completed(name="NoTraffic", message=f"{traffic} has no rows. Run `deciderflow serve --log {traffic}`.")
    with logging_to_prefect():
        try:
            found = measure_drift(place, file, newest)
        except UserError as error:
            return Failed(message=str(error))
        # Without the examples, which are users' text.
        log.info("%s", summary := found.model_copy(update={"groups": []}).describe())
        if rows:
            _draw_next(place, file, rows)
    return Failed(name="Drifted", message=summary) if found.drifted else Completed(message=summary)


@flow(name="deciderflow", flow_run_name="audit", persist_result=False)
def audit(workspace: str, traffic: str = "traffic.jsonl", rows: int = 200, sheet: str | None = None) -> State[Any]:
    """Draw an audit, or check one that is labelled.

    Args:
        workspace: The workspace's absolute path.
        traffic: The file to draw from, from the workspace.
        rows: How many rows to draw.
        sheet: A labelled sheet to check, in place of a draw.
    """
    from deciderflow.monitoring.check import check_audit
    from deciderflow.monitoring.draw import draw_audit

    begin_flow()
    place = Workspace(Path(workspace))
    with logging_to_prefect():
        try:
            if sheet is None:
                draw_audit(place, user_path(place.root, traffic), rows, _new_sheet(place))
            elif withdrawn := check_audit(place, user_path(place.root, sheet)).withdrawn:
                return Failed(name="Withdrawn", message=f"The audit withdrew the rule of {', '.join(withdrawn)}.")
        except UserError as error:
            return Failed(message=str(error))
    return Completed()


def _draw_next(workspace: Workspace, traffic: Path, rows: int) -> None:
    """Unless one is out being labelled."""
    from deciderflow.monitoring.draw import awaited_audit, draw_audit

    try:
        if awaited := awaited_audit(workspace):
            log.info("Audit %d still waits for its labels, so no other is drawn.", awaited.number)
        else:
            draw_audit(workspace, traffic, rows, _new_sheet(workspace))
    except UserError as error:
        log.warning("No audit was drawn. %s", error)


def _new_sheet(workspace: Workspace) -> Path:
    (folder := workspace.root / AUDITS).mkdir(exist_ok=True)
    return folder / f"to-label-{datetime.now(UTC):%Y-%m-%d-%H%M%S}.xlsx"
