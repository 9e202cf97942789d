"""A model under review: its decisions go to the store, and clear by the live certificate."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any, NamedTuple

from deciderflow.core.errors import UserError
from deciderflow.core.processes import Child
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.database import StoreError, count_up
from deciderflow.feedback.decisions import Case
from deciderflow.models.answers import Answer, Asked
from deciderflow.monitoring import upkeep
from deciderflow.monitoring.live import Review
from deciderflow.serving.model import Model

log = logging.getLogger(__name__)

Answers = list[dict[str, Answer]]
Decided = tuple[str, Any, Asked, Mapping[str, Answer]]  # an id, the whole record, what was asked, and the answers
TEND_SECONDS, FORGET_SECONDS, RETRY_SECONDS = 1, 60, 15
RECORDS_AT_ONCE = 4096


class _Request(NamedTuple):
    model: Model
    records: Sequence[Decided]
    finish: Callable[[Answers], Any]
    result: Future[Any]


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
        self._complaint = ""

    @property
    def id_column(self) -> str | None:
        return self.review.roles.params.data.id

    def decide(self, model: Model, records: Sequence[Decided]) -> Answers:
        """Where the store cannot keep them, nothing clears."""
        names = [model.trained_ids(asked[1]) for _, _, asked, _ in records]
        cases, given = [Case(id, record, asked[0]) for id, record, asked, _ in records], [row[3] for row in records]
        answers = [{own: row[name] for name, own in ids.items()} for row, ids in zip(given, names, strict=True)]
        try:
            assert model.released
            found = self.review.decide(model.released, cases, answers)
            self._complain("")
        except (UserError, OSError) as error:
            self._complain(f"{error} The answers go on, and nothing clears.")
            found, names = [{} for _ in records], [{} for _ in records]
        return [
            {name: answer._replace(clears=name in ids and kept[ids[name]].clears) for name, answer in row.items()}
            for row, ids, kept in zip(given, names, found, strict=True)
        ]

    def finish(self) -> None:
        """After a batch, with no server to do the upkeep."""
        if self._complaint:
            log.warning("The decisions that the store could not take were not kept. Give the file again later.")
        else:
            upkeep.catch_up(self.review)
            log.info(
                "The decisions are kept in %s. For the checks to label: deciderflow status", self.review.store.name
            )
        self.review.store.close()

    def submit(self, model: Model, records: Sequence[Decided], finish: Callable[[Answers], Any]) -> Future[Any]:
        """As `decide`, while `running`. Requests that wait together share one commit."""
        self._requests.put(request := _Request(model, records, finish, Future()))
        return request.result

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self.review.store.writing() as connection:
                count_up(connection, "decisions", 0)  # marks it as in use
        except StoreError as error:
            self._complain(f"{error} Nothing clears until it can.")
        ended, writer = threading.Event(), threading.Thread(target=self._write, name="store")
        writer.start()
        threading.Thread(target=self._keep_up, args=[ended], daemon=True, name="upkeep").start()
        try:
            yield
        finally:
            ended.set()
            self._requests.put(None)
            writer.join()
            self.review.store.close()

    def _write(self) -> None:
        while request := self._requests.get():
            waiting, size = [request], len(request.records)
            while size < RECORDS_AT_ONCE and not self._requests.empty():
                if (request := self._requests.get()) is None:
                    self._requests.put(None)
                    break
                waiting, size = [*waiting, request], size + len(request.records)
            live = (request for request in waiting if request.result.set_running_or_notify_cancel())
            for model, group in groupby(live, key=lambda request: request.model):
                self._answer(model, list(group))

    def _answer(self, model: Model, requests: Sequence[_Request]) -> None:
        try:
            answers = iter(self.decide(model, [record for request in requests for record in request.records]))
            for request in requests:
                request.result.set_result(request.finish(list(islice(answers, len(request.records)))))
        except Exception as error:  # a bug, which is raised again in each request
            for request in (request for request in requests if not request.result.done()):
                request.result.set_exception(error)

    def _keep_up(self, ended: threading.Event) -> None:
        forget_at = announce_at = 0.0
        complaint = ""
        while not ended.wait(TEND_SECONDS):
            try:
                upkeep.tend(self.review, wait=False)
                if time.monotonic() >= forget_at:
                    upkeep.forget(self.review)
                    forget_at = time.monotonic() + min(FORGET_SECONDS, self.review.roles.params.live.keep_days * 8640)
                if time.monotonic() >= announce_at and upkeep.has_news(self.review):
                    with Child([upkeep.__name__, str(self.review.workspace.root)], os.environ) as child:
                        while child.process.poll() is None and not ended.wait(0.1):
                            pass
                    announce_at = time.monotonic() + RETRY_SECONDS * upkeep.has_news(self.review)
                complaint = ""
            except Exception as error:  # such as a damaged challenger: the champion goes on
                if complaint != (complaint := f"The upkeep of the checks failed, and is tried again. {error}"):
                    log.warning("%s", complaint, exc_info=not isinstance(error, UserError))

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            log.warning("%s", complaint or "The review store works again.")
        self._complaint = complaint
