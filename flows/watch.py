"""`up` looks at the review store, and starts the monitor as soon as there is an event to report or enough labels."""

import logging
import time
from collections.abc import Callable

import httpx

from deciderflow.core.console import Complaint
from deciderflow.core.errors import UserError
from deciderflow.core.lease import is_busy
from deciderflow.core.workspace import Workspace
from deciderflow.monitoring import agenda
from deciderflow.monitoring.live import Review

log = logging.getLogger("deciderflow.flows.watch")

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 30, 3600
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


class Watch:
    """It has one run under way at most. Work that a run has left undone is tried again, ever more seldom."""

    def __init__(self, workspace: Workspace, api: httpx.Client, clock: Callable[[], float] = time.monotonic) -> None:
        """`api` has the address of Prefect's."""
        self.review, self._api, self._clock = Review(workspace), api, clock
        self._run: str | None = None
        self._work: tuple[str, int] | None = None
        self._retry_at = self._pause = 0.0
        self._complaint = Complaint(log)

    def look(self) -> None:
        try:
            if not self._is_under_way() and (work := self._next_work()):
                self._start(work)
            self._complaint.end()
        except (UserError, OSError, httpx.HTTPError) as error:
            self._complaint.tell(f"The monitor cannot be started just now. {error}")

    def _is_under_way(self) -> bool:
        if self._run:
            found = self._api.get(f"/flow_runs/{self._run}")
            if found.status_code == httpx.codes.NOT_FOUND or found.raise_for_status().json()["state_type"] in ENDED:
                self._run, self._retry_at = None, self._clock() + self._pause
        return self._run is not None

    def _next_work(self) -> tuple[str, int] | None:
        """Events go first and by themselves, so that the report of a withdrawal does not wait for a training."""
        review = self.review
        if not review.was_used_lately():
            return None
        if events := agenda.unreported_events(review):
            return "report", events[0].number
        due = agenda.due_retraining(review)
        return None if due is None or is_busy(review.workspace) else ("retrain", due)

    def _start(self, work: tuple[str, int]) -> None:
        if work == self._work and self._clock() < self._retry_at:
            return
        deployment = self._api.get("/deployments/name/deciderflow/monitor").raise_for_status().json()["id"]
        request = {"parameters": {"retrain": work[0] == "retrain", "drift": False}}
        self._run = (
            self._api.post(f"/deployments/{deployment}/create_flow_run", json=request).raise_for_status().json()["id"]
        )
        self._pause = min(2 * self._pause, LAST_RETRY_SECONDS) if work == self._work else FIRST_RETRY_SECONDS
        self._work = work
