"""Requests that arrive while the model is busy share its next pass. One that finds it idle waits for nothing."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

from starlette.exceptions import HTTPException

from deciderflow.api.model import Model
from deciderflow.models.answers import Answer, Asked

Answers = list[dict[str, Answer]]

MAX_QUEUED = 4096  # records
BATCH_RECORDS = 128


@dataclass
class Job:
    model: Model  # the champion when the request came, whatever it is by now
    records: Sequence[Asked]
    finish: Callable[[Answers], Any]  # makes the response, off the event loop
    weight: int  # its share of the queue, in records
    result: "asyncio.Future[Any]"


class Batcher:
    def __init__(self) -> None:
        self.queued = 0
        self._waiting: deque[Job] = deque()
        self._thread = ThreadPoolExecutor(1, "model")
        self._task: asyncio.Task[None] | None = None

    async def answer(
        self, model: Model, records: Sequence[Asked], finish: Callable[[Answers], Any], weight: int
    ) -> Any:
        if self.queued + weight > MAX_QUEUED:
            raise HTTPException(503, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        self.queued += weight
        self._waiting.append(job := Job(model, records, finish, weight, asyncio.get_running_loop().create_future()))
        self._task = self._task or asyncio.create_task(self._work())
        return await job.result

    async def _work(self) -> None:
        while self._waiting:
            batch = self._take()
            results = await asyncio.get_running_loop().run_in_executor(self._thread, _answer_together, batch)
            for job, result in zip(batch, results, strict=True):
                self.queued -= job.weight
                if not job.result.cancelled():
                    (job.result.set_exception if isinstance(result, Exception) else job.result.set_result)(result)
        self._task = None

    def _take(self) -> list[Job]:
        batch = [self._waiting.popleft()]
        room = BATCH_RECORDS - batch[0].weight
        while self._waiting and self._waiting[0].model is batch[0].model and self._waiting[0].weight <= room:
            batch.append(self._waiting.popleft())
            room -= batch[-1].weight
        return batch


def _answer_together(batch: Sequence[Job]) -> list[Any]:
    """Each job's response, or its error."""
    try:
        answers = iter(batch[0].model.answer_batch(record for job in batch for record in job.records))
    except Exception as error:  # one request's failure must not be its neighbours'
        return [error] if len(batch) == 1 else [_answer_together([job])[0] for job in batch]
    return [_finished(job, list(islice(answers, len(job.records)))) for job in batch]


def _finished(job: Job, answers: Answers) -> Any:
    try:
        return job.finish(answers)
    except Exception as error:  # raised again in its own request
        return error
