"""A model under review: its decisions go to the store, and clear by the live certificate."""

import asyncio
import logging
import os
import queue
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any, NamedTuple

from pydantic import JsonValue
from sqlalchemy import Connection

from deciderflow.core.console import Complaint
from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.processes import Child
from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.database import WAIT_SECONDS, count_up
from deciderflow.feedback.decision_search import waiting_states
from deciderflow.feedback.decisions import DAY, Case
from deciderflow.feedback.invites import ADDRESS_FILE, holder_of
from deciderflow.models.answers import Answer, Asked
from deciderflow.monitoring import upkeep
from deciderflow.monitoring.history import last_event, record_history
from deciderflow.monitoring.live import Review, with_clears
from deciderflow.monitoring.status import Status, review_status
from deciderflow.serving.model import Model

log = logging.getLogger(__name__)

Answers = list[dict[str, Answer]]
Decided = tuple[str, Any, Asked, Mapping[str, Answer]]  # an id, the whole record, what was asked, and the answers
Cleared = Sequence[Collection[str]]  # the questions that clear, for each record; empty where none was kept in time
TEND_SECONDS, FORGET_SECONDS, RETRY_SECONDS = 1, 60, 15
PATIENCE_SECONDS, STALLED_SECONDS = 2.0, 0.25  # that a request waits for the store, and once that has stalled
RECORDS_AT_ONCE = 4096
HISTORY_SHARE = 0.005  # of the time, at most, that keeping the history takes


class _Request(NamedTuple):
    model: Model
    records: Sequence[Decided]
    result: Future[Cleared]  # cancelled once its client has been told that nothing clears

    def claim(self) -> bool:
        """Whether its client still waits, which it will then go on doing."""
        result = self.result
        return result.running() or (not result.cancelled() and result.set_running_or_notify_cancel())

    def answers(self) -> Answers:
        cleared = self.result.result() if self.result.done() and not self.result.cancelled() else ()
        return [with_clears(row[3], cleared[place] if cleared else ()) for place, row in enumerate(self.records)]


class Reviewer:
    def __init__(self, workspace: Workspace, name: str) -> None:
        """`name` is the model that was asked for."""
        if name != "champion":
            raise UserError("--review follows the champion. Leave --model out, or promote that version first.")
        self.review = Review(workspace)
        if not (champion := self.review.roles.champion).questions:
            raise UserError(
                f"--review needs fixed questions for people to answer, and {champion.version.name} has none."
            )
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._complaint = Complaint(log, "The review store works again.")
        self._waits_since: float | None = None  # the first attempt at the store that has not succeeded

    @property
    def id_column(self) -> str | None:
        return self.review.last_roles.params.data.id

    @property
    def is_keeping(self) -> bool:
        """Whether the store takes decisions."""
        return not self._complaint.message and self._waited < PATIENCE_SECONDS

    def status(self) -> Status:
        status = review_status(self.review)
        note = "Warning: this server cannot write to the review store, so nothing that it answers clears."
        return status if self.is_keeping else status.model_copy(update={"notes": [note, *status.notes]})

    def holder_of(self, secret: str) -> str | None:
        return holder_of(self.review.store, secret)

    def note_address(self, url: str) -> None:
        write_text(self.review.workspace.local / ADDRESS_FILE, url)

    def withholds(self, state: JsonValue) -> bool:
        """Whether it waits as a check."""
        with self.review.store.reading() as connection:
            return state_key(state) in waiting_states(connection)

    def decide(self, model: Model, records: Sequence[Decided]) -> Answers:
        """Where the store cannot keep them, nothing clears."""
        self._commit([request := _Request(model, records, Future())])
        return request.answers()

    async def decide_soon(self, model: Model, records: Sequence[Decided]) -> Answers:
        """As `decide`, while `running`. Requests that wait together share one commit.

        One that has waited too long is answered with nothing cleared, and kept as such if the store comes back soon.
        """
        request, waited = _Request(model, records, Future()), self._waited
        if waited < 2 * WAIT_SECONDS or self._requests.empty():  # or a store that hangs would fill the memory
            self._requests.put(request)
        result = [asyncio.wrap_future(request.result)]
        await asyncio.wait(result, timeout=max(PATIENCE_SECONDS - waited, STALLED_SECONDS))
        if not (request.result.done() or request.result.cancel()):  # its commit is under way
            await asyncio.wait(result, timeout=WAIT_SECONDS)
        return request.answers()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._commit([])
        ended, writer = threading.Event(), threading.Thread(target=self._write, name="store")
        keeper = threading.Thread(target=self._keep_up, args=[ended], daemon=True, name="upkeep")
        writer.start()
        keeper.start()
        try:
            yield
        finally:
            ended.set()
            self._requests.put(None)
            writer.join()
            keeper.join(PATIENCE_SECONDS)  # a challenger may have thousands of decisions to answer
            self.review.store.close()

    @property
    def _waited(self) -> float:
        return time.monotonic() - since if (since := self._waits_since) else 0.0

    def _write(self) -> None:
        while True:
            try:
                request = self._requests.get(timeout=TEND_SECONDS if self._complaint.message else None)
            except queue.Empty:  # so that it is known to work again before the next request
                self._commit([])
                continue
            if request is None:
                return
            self._commit([request])

    def _commit(self, requests: list[_Request]) -> None:
        """Those that are queued by the time that the store is locked join them."""
        cleared: list[Collection[str]] = []
        self._waits_since = self._waits_since or time.monotonic()
        try:
            with self.review.store.writing() as connection:
                requests += self._queued()
                if not requests:
                    count_up(connection, "decisions", 0)  # marks it as in use
                for (model, awaited), group in groupby(requests, key=lambda request: (request.model, request.claim())):
                    records = [record for request in group for record in request.records]
                    cleared += self._keep(connection, model, records, may_clear=awaited)
            self._waits_since = None
            self._complaint.end()
        except Exception as error:  # not even a bug may stop the answers
            self._complaint.tell(
                f"{error} The answers go on, and nothing clears.", is_bug=not isinstance(error, UserError)
            )
            requests += self._queued()
            cleared = []
        found = iter(cleared)
        for request in requests:
            own = list(islice(found, len(request.records)))
            if request.claim():
                request.result.set_result(own)

    def _queued(self) -> Iterator[_Request]:
        size = 0
        while size < RECORDS_AT_ONCE and not self._requests.empty():
            if (request := self._requests.get()) is None:
                self._requests.put(None)
                return
            size += len(request.records)
            yield request

    def _keep(self, connection: Connection, model: Model, records: Sequence[Decided], *, may_clear: bool) -> Cleared:
        """A client may ask a trained question under an id of its own."""
        assert model.released
        names = [model.trained_ids(asked[1]) for _, _, asked, _ in records]
        cases = [Case(id, record, asked[0]) for id, record, asked, _ in records]
        answers = [
            {own: model.renamed.as_learnt(own, row[3][name]) for name, own in ids.items()}
            for row, ids in zip(records, names, strict=True)
        ]
        cleared = self.review.keep(connection, model.released, cases, answers, may_clear=may_clear)
        return [{name for name in ids if ids[name] in found} for ids, found in zip(names, cleared, strict=True)]

    def _keep_up(self, ended: threading.Event) -> None:
        forget_at = announce_at = record_at = 0.0
        complaint, known = Complaint(log), None
        while not ended.wait(TEND_SECONDS):
            try:
                upkeep.tend(self.review, wait=False)
                if (
                    news := (last_event(self.review), self.review.roles.index.champion)
                ) != known or time.monotonic() >= record_at:
                    started, known = time.thread_time(), news
                    record_history(self.review, review_status(self.review).questions)
                    record_at = time.monotonic() + (time.thread_time() - started) / HISTORY_SHARE
                if time.monotonic() >= forget_at:
                    upkeep.forget(self.review)
                    forget_at = time.monotonic() + min(
                        FORGET_SECONDS, self.review.roles.params.live.keep_days * DAY / 10
                    )
                if time.monotonic() >= announce_at and upkeep.has_news(self.review):
                    with Child([upkeep.__name__, str(self.review.workspace.root)], os.environ) as child:
                        while child.process.poll() is None and not ended.wait(0.1):
                            pass
                    announce_at = time.monotonic() + RETRY_SECONDS * upkeep.has_news(self.review)
                complaint.end()
            except Exception as error:  # such as a damaged challenger: the champion goes on
                message = f"The upkeep of the checks failed, and is tried again. {error}"
                complaint.tell(message, is_bug=not isinstance(error, UserError))
