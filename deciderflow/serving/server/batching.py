"""The model's one thread. Small requests share a pass, and large ones are answered in turns, so none holds it long."""

import asyncio
import heapq
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from time import perf_counter
from typing import Any, NamedTuple

from pydantic_core import to_json
from starlette.exceptions import HTTPException

from deciderflow.core.questions import Question
from deciderflow.models.answers import Answer, Asked
from deciderflow.serving.model import Model
from deciderflow.serving.server.protocol import CLIENT_LEFT, Overloaded

Answers = list[dict[str, Answer]]

# A cost is roughly the bytes that the model reads.
BYTES_PER_TOKEN = 5
ANSWER_COST = 16
QUESTIONS_TOGETHER = 1024  # the cost up to which a record's questions are never parted
MAX_QUEUED = 4096  # records
BATCH_RECORDS = 128
TURN_SECONDS = 0.25  # of one request
PASS_SECONDS = 1.0  # of all that share a pass
FIRST_TURN = 2048  # its cost at most: the speed of other requests says little about this one's
GROWTH = 4


class _Piece(NamedTuple):
    """A part of a request that is small enough to take turns."""

    record: int  # its place in the request
    asked: Asked  # that record's state, with some of its questions
    cost: int


def _pieces(model: Model, records: Iterable[Asked]) -> Iterator[_Piece]:
    """Each piece reads its state anew, so questions are parted only once they cost more than the state does."""
    for place, (state, questions) in enumerate(records):
        text = to_json(state)
        read = min(len(text), BYTES_PER_TOKEN * model.max_state_tokens)
        # An object is written out whole for each question, which takes time by its bytes and more by its items.
        writing = 0 if isinstance(state, str) else len(text) // 8192 + text.count(b",") // 16
        once, again = (0, read) if model.layout == "schema_first" else (read, 0)
        group: dict[str, Question] = {}
        cost = 0
        for name, question in questions.items():
            # An encoder reads no question, and a trained schema is kept from the last request.
            is_read = model.layout == "state_first" or (model.layout and not model.has_learnt(question))
            own = ANSWER_COST + again + writing + (len(question.key) if is_read else 0)
            if group and cost + own > max(once, QUESTIONS_TOGETHER):
                yield _Piece(place, (state, group), once + cost)
                group, cost = {}, 0
            group[name] = question
            cost += own
        yield _Piece(place, (state, group), once + cost)


class _Job:
    """A request in hand. Its `turn` is the pieces that it computes next."""

    def __init__(self, model: Model, records: Sequence[Asked], finish: Callable[[Answers], Any], weight: int) -> None:
        self.model = model  # the champion when the request came, whatever it is by now
        self.finish = finish  # makes the response, off the event loop
        self.weight = weight  # its share of the queue, in records
        self.answers: Answers = [{} for _ in records]
        self.result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.rest = deque(_pieces(model, records))
        self.turn: list[_Piece] = []
        self.cost = 0

    def plan_turn(self, room: float) -> None:
        """As many pieces as fit, and at least one."""
        self.turn, self.cost = [], 0
        while self.rest and (not self.turn or self.cost + self.rest[0].cost <= room):
            self.cost += self.rest[0].cost
            self.turn.append(self.rest.popleft())


class Batcher:
    """Weighted fair queueing: next is the turn that would end first if all requests shared the model evenly."""

    def __init__(self) -> None:
        self.queued = 0
        self._waiting: list[tuple[float, int, _Job]] = []  # a heap, by when each turn is due
        self._clock = 0.0  # the work that an even share has come to
        self._order = count()
        self._speed = FIRST_TURN / TURN_SECONDS  # of the last pass, in cost a second
        self._thread = ThreadPoolExecutor(1, "model")
        self._task: asyncio.Task[None] | None = None

    async def answer(
        self,
        model: Model,
        records: Sequence[Asked],
        finish: Callable[[Answers], Any],
        weight: int,
        left: Callable[[], Awaitable[Any]],
    ) -> Any:
        """`left` returns once the client has gone. Nothing more is computed for it then."""
        if self.queued + weight > MAX_QUEUED:
            raise Overloaded("The queue is full.")
        job = _Job(model, records, finish, weight)
        self._queue(job, self._clock, min(FIRST_TURN, self._speed * TURN_SECONDS))
        self._task = self._task or asyncio.create_task(self._work())
        watch = asyncio.ensure_future(left())
        watch.add_done_callback(lambda _: self._abandon(job))
        self.queued += weight
        try:
            return await job.result
        finally:
            self.queued -= weight
            watch.cancel()

    def _queue(self, job: _Job, start: float, room: float) -> None:
        job.plan_turn(room)
        heapq.heappush(self._waiting, (start + job.cost, next(self._order), job))

    def _abandon(self, job: _Job) -> None:
        if not job.result.done():
            job.result.set_exception(HTTPException(CLIENT_LEFT, "The client left."))
            self._waiting = sorted(entry for entry in self._waiting if entry[2] is not job)

    async def _work(self) -> None:
        while self._waiting:
            sharing, due, started = len(self._waiting), self._waiting[0][0], perf_counter()
            batch = self._take()
            results = await asyncio.get_running_loop().run_in_executor(self._thread, _answer_together, batch)
            cost = sum(job.cost for job in batch)
            self._speed = cost / (perf_counter() - started)
            self._clock += cost / sharing
            for job, result in zip(batch, results, strict=True):
                if job.result.done():
                    continue
                if isinstance(result, Exception):
                    job.result.set_exception(result)
                elif job.rest:
                    self._queue(job, due, min(GROWTH * job.cost, self._speed * TURN_SECONDS))
                else:
                    job.result.set_result(result)
        self._task = None

    def _take(self) -> list[_Job]:
        """Only last turns share a pass, so that no response waits for a turn that ends nothing."""
        batch = [first := heapq.heappop(self._waiting)[2]]
        room, records = self._speed * PASS_SECONDS - first.cost, BATCH_RECORDS - len(first.turn)
        while self._waiting and not first.rest:
            job = self._waiting[0][2]
            room, records = room - job.cost, records - len(job.turn)
            if job.rest or job.model is not first.model or min(room, records) < 0:
                break
            batch.append(heapq.heappop(self._waiting)[2])
        return batch


def _answer_together(batch: Sequence[_Job]) -> list[Any]:
    """Each job's response or its error, or None where it has more turns to come."""
    try:
        answers = iter(batch[0].model.answer_batch(piece.asked for job in batch for piece in job.turn))
    except Exception as error:  # one request's failure must not be its neighbours'
        return [error] if len(batch) == 1 else [_answer_together([job])[0] for job in batch]
    return [_end_turn(job, list(islice(answers, len(job.turn)))) for job in batch]


def _end_turn(job: _Job, answers: Answers) -> Any:
    for piece, found in zip(job.turn, answers, strict=True):
        job.answers[piece.record] |= found
    try:
        # An answer that nobody received is no decision, so it stays out of the log.
        return None if job.rest or job.result.done() else job.finish(job.answers)
    except Exception as error:  # raised again in its own request
        return error
