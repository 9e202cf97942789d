"""The monitor under review: it does the upkeep, retrains, and ends in a state that says what has happened."""

import logging
from contextlib import closing
from typing import Any

from prefect import State
from prefect.states import Completed, Failed

from deciderflow.core.errors import UserError
from deciderflow.core.lease import holding_lease
from deciderflow.core.text import counted
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.database import read_counters
from deciderflow.feedback.teaching import teach
from deciderflow.flows.pipeline import REJECTED, pipeline
from deciderflow.monitoring import agenda, upkeep
from deciderflow.monitoring.drift import measure_drift
from deciderflow.monitoring.live import Review
from deciderflow.registry.outcome import verdict

log = logging.getLogger("deciderflow.flows.review")

# The names of the states, for automations. A run takes the first that applies, and its message tells of all.
FAILURES = ("Withdrawn", REJECTED, "RetrainingFailed", "Failed", "Drifted")
SUCCESSES = ("TookOver", "Granted", "Retrained", "Busy", "NoTraffic", "Completed")
EVENT_STATES = {"withdrawn": "Withdrawn", "takeover": "TookOver", "granted": "Granted"}
MOST_TOLD = 20

Outcome = tuple[str, str]  # a state's name, and its message


def monitor_review(workspace: Workspace, newest: int, *, retrain: bool, drift: bool) -> State[Any]:
    outcomes: list[Outcome] = []
    with closing((review := Review(workspace)).store):
        try:
            upkeep.catch_up(review)
            if retrain and agenda.due_retraining(review) is not None:
                outcomes.append(_retrain(review))
                upkeep.catch_up(review)  # the checks that were kept back may be enough for the challenger
            if drift:
                outcomes.append(_drift(review, newest))
        except UserError as error:  # which must not hide a withdrawal
            outcomes.append(("Failed", str(error)))
        events = agenda.unreported_events(review)
        outcomes += [(EVENT_STATES[event.kind], upkeep.describe_event(event)) for event in events]
        agenda.mark_reported(review, events)
    outcomes.sort(key=lambda outcome: (*FAILURES, *SUCCESSES).index(outcome[0]))
    for _, message in outcomes:
        log.info("%s", message)
    name, told = outcomes[0][0] if outcomes else "Completed", [message for _, message in outcomes[:MOST_TOLD]]
    return (Failed if name in FAILURES else Completed)(name=name, message=" ".join(" ".join(told).split()) or None)


def _retrain(review: Review) -> Outcome:
    workspace, has_begun = review.workspace, False
    try:
        with holding_lease(workspace):
            agenda.mark_retrained(review)
            has_begun = True
            log.info("Retraining, with %s from review.", counted(teach(review), "row"))
            state = pipeline(str(workspace.root), return_state=True)
            if state.is_completed():
                return "Retrained", verdict(workspace)
            name, cause = REJECTED if state.name == REJECTED else "RetrainingFailed", state.message
    except UserError as error:
        if not has_begun:
            return "Busy", f"The retraining waits. {error}"
        name, cause = "RetrainingFailed", str(error)
    return name, f"{cause} The champion goes on, and the next retraining comes after live.retrain_after more labels."


def _drift(review: Review, newest: int) -> Outcome:
    with review.store.reading() as connection:
        if not read_counters(connection).decisions:
            return "NoTraffic", "The review store has no decisions yet."
    found = measure_drift(review.workspace, None, newest)
    return "Drifted" if found.drifted else "Completed", found.model_copy(update={"groups": []}).describe()
