"""`label`: a language model answers the most useful unlabelled messages. Its answers only ever teach."""

import json
import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import JsonValue

from deciderflow.core.errors import UserError
from deciderflow.core.formats.versions import Index
from deciderflow.core.lease import holding_lease
from deciderflow.core.params import Params
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import data_files
from deciderflow.core.text import MAX_CHARACTERS, counted, state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.labels import LabelColumn, label_columns
from deciderflow.data.prompts import render_state
from deciderflow.data.records import Record
from deciderflow.data.tables.table import trained_state
from deciderflow.feedback.llm import CallError, LanguageModel
from deciderflow.feedback.pool import open_pool
from deciderflow.feedback.sheets import Sheet
from deciderflow.feedback.sources import distinct_files
from deciderflow.feedback.suggestions import most_useful
from deciderflow.feedback.teacher_file import (
    ANSWERS_FILE,
    MODEL_KEY,
    append_answer,
    asked_rows,
    keep_answers,
    teacher_labels,
)
from deciderflow.feedback.teacher_prompt import TeacherPrompt
from deciderflow.feedback.traffic import Released

log = logging.getLogger(__name__)

CHARACTERS_A_TOKEN = 6  # generous, so that the teacher reads all that the student does
MOST_FAILURES = 10  # in a row
TRIAL_ANSWERS = 20  # if none of so many is an option, the rest would be paid for in vain
SECONDS_BETWEEN_LINES = 5


class Call(NamedTuple):
    state: JsonValue
    prompt: TeacherPrompt


def label_rows(workspace: Workspace, files: Sequence[Path], count: int) -> int:
    """With no files, from `data.unlabelled` and the review store. Returns how many rows have gained a label."""
    if count < 1:
        raise UserError(f"--rows {count}: ask for 1 row or more.")
    with closing(LanguageModel(check_params(workspace).llm)) as teacher, holding_lease(workspace):
        keep_answers(workspace)
        params = check_params(workspace)
        if not (calls := _choose(workspace, params, distinct_files(files), count)):
            return 0
        log.info("Sending %s to %s, for %s to label.", counted(len(calls), "message"), teacher.host, teacher.name)
        labelling = _Labelling(workspace, params, teacher)
        try:
            labelling.run(calls)
        finally:
            keep_answers(workspace)
            labelling.tell()
    if labelling.counts["labelled"]:
        log.info("Next: deciderflow run")
    return labelling.counts["labelled"]


def _choose(workspace: Workspace, params: Params, named: Sequence[Path], count: int) -> list[Call]:
    data = params.data
    champion = Released.of(workspace) if Index.of(workspace).champion else None
    with open_pool(workspace, data, named) as pool, _evidence_spared(workspace, params) as (spared, chose):
        if not (columns := label_columns(workspace.root, data, pool.questions)):
            raise UserError("The records have no fixed questions, so there is nothing to ask about a new message.")
        taught, settled = teacher_labels(workspace, data, pool.questions), defaultdict[int, set[str]](set)
        for key, record in taught.items():
            settled[key] = {decision.id for decision in record.decisions}
        for key, row in asked_rows(workspace, data):
            if row.get(MODEL_KEY) == params.llm.model:  # another model may do better where an answer was no option
                asked: Any = row if data.questions else row.get("questions") or {}
                settled[key] |= {id for column in columns if column.name in asked for id in column.questions}

        def due(key: int) -> list[LabelColumn]:
            return [column for column in columns if not settled.get(key, set()).issuperset(column.questions)]

        records = (record for record in _as_kept(pool.records, data) if state_key(record.state) not in spared)
        fresh = (record for record in records if due(state_key(record.state)))
        unlearnt = [record for record in taught.values() if not (champion and champion.has_learnt(record.state))]
        scorer, questions = (champion.scorer, champion.questions) if champion else (None, {})
        chosen = most_useful(scorer, questions, fresh, count, unlearnt)
        chose({state_key(record.state) for record in chosen})
    if not chosen:
        log.info("Nothing was sent. %s has only rows that are answered, labelled, or kept for people.", pool.name)
    return [Call(record.state, TeacherPrompt(due(state_key(record.state)), pool.questions)) for record in chosen]


def _as_kept(records: Iterable[Record], data: DataParams) -> Iterator[Record]:
    """As the file of answers will give them back, since a log may hold states with other columns."""
    for record in records:
        cells = Sheet(data.state, []).cells(record.state)
        if len(json.dumps(cells, ensure_ascii=False)) < MAX_CHARACTERS // 2:  # or its line could not be read again
            yield Record(trained_state(cells, data.state) or record.state, [])


@contextmanager
def _evidence_spared(workspace: Workspace, params: Params) -> Iterator[tuple[set[int], Callable[[set[int]], None]]]:
    """The keys of the stored decisions that are kept back to judge the next version, and where to tell those chosen.

    Once the hard ones among the others teach, the rest are no random sample. So none of them may judge it.
    """
    if not workspace.has_store:
        yield set(), lambda _: None
        return
    from sqlalchemy import select, update

    from deciderflow.feedback.database import Store
    from deciderflow.feedback.decisions import stream_decisions
    from deciderflow.feedback.tables import counters, decisions
    from deciderflow.feedback.teaching import next_boundary, state_for

    def key(decision: Any) -> int:
        return state_key(state_for(decision, params.data.state))

    def chose(keys: set[int]) -> None:
        if any(key(row) in keys for row in stream_decisions(store)):
            with store.writing() as connection:
                connection.execute(update(counters).values(boundary._asdict()))

    with closing(Store(workspace)) as store:
        with store.reading() as connection:
            boundary = next_boundary(connection, params.live.check_rate)
            spared = set(map(key, connection.execute(select(decisions).where(~boundary.teaches))))
        yield spared, chose


class _Labelling:
    def __init__(self, workspace: Workspace, params: Params, teacher: LanguageModel) -> None:
        self._workspace, self._params, self._teacher = workspace, params, teacher
        self.counts = Counter[str]()
        self._lock, self._failure = threading.Lock(), ""

    def run(self, calls: Sequence[Call]) -> None:
        """One call at a time until the first answer, so that a wrong key or address costs one message."""
        pending, told = iter(calls), time.monotonic()
        if not any(map(self._ask, pending)):
            raise UserError(self._failure)
        if ANSWERS_FILE not in data_files(self._workspace.root, self._params.data.model_labelled):
            keep_answers(self._workspace)
        with ThreadPoolExecutor(self._params.llm.concurrency) as threads:
            try:
                for done in as_completed([threads.submit(self._ask_or_stop, call) for call in pending]):
                    done.result()
                    if time.monotonic() - told >= SECONDS_BETWEEN_LINES:
                        figures, told = (self.counts["answered"], len(calls), self.counts["tokens"]), time.monotonic()
                        log.info("Answered %s of %s, with %s tokens.", *(f"{figure:,}" for figure in figures))
            except KeyboardInterrupt:
                log.info("Stopping, once the calls under way have ended.")
                raise
            finally:
                self._teacher.stopped.set()
                threads.shutdown(cancel_futures=True)  # the calls under way are paid for, so their answers are kept

    def tell(self) -> None:
        counts = self.counts
        if counts["answered"]:
            used = f", with {counted(counts['tokens'], 'token')}" * bool(counts["tokens"])
            log.info("%s labelled %s%s.", self._teacher.name, counted(counts["labelled"], "message"), used)
            if counts["invalid"]:
                log.warning("Left out %s that named no option.", counted(counts["invalid"], "answer"))
            log.info("The answers are in %s, and are never paid for again. They only teach.", ANSWERS_FILE)
        if counts["answered"] and counts["failed"]:
            log.warning("%s failed, and can be made again. %s", counted(counts["failed"], "call"), self._failure)

    def _ask_or_stop(self, call: Call) -> None:
        """A thread that fails stops the others itself, before any begins its next call."""
        try:
            self._ask(call)
        except Exception:
            self._teacher.stopped.set()
            raise

    def _ask(self, call: Call) -> bool:
        """Whether an answer came."""
        message = render_state(call.state)[: CHARACTERS_A_TOKEN * self._params.model.max_state_tokens]
        try:
            reply, tokens = self._teacher.ask(call.prompt.instructions, message, call.prompt.schema)
        except CallError as error:
            if not self._teacher.stopped.is_set():
                self._count_failure(str(error))
            return False
        cells = call.prompt.cells(reply)
        missing = sum(cell is None for cell in cells.values())
        with self._lock:
            append_answer(self._workspace, self._row(call, cells))
            self.counts.update(answered=1, labelled=int(missing < len(cells)), invalid=missing, tokens=tokens)
            self.counts["failed in a row"] = 0
        if self.counts["answered"] >= TRIAL_ANSWERS and not self.counts["labelled"]:
            raise UserError(f"Stopped, since no answer of {self._teacher.name} was an option. Try another llm.model.")
        return True

    def _count_failure(self, message: str) -> None:
        with self._lock:
            self._failure = message
            self.counts.update(["failed", "failed in a row"])
        if self.counts["failed in a row"] >= MOST_FAILURES:
            raise UserError(f"Stopped after {MOST_FAILURES} failed calls in a row. {message}")

    def _row(self, call: Call, cells: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
        data, questions = self._params.data, call.prompt.questions
        if not data.questions:
            names = {column.name: column.options for column in call.prompt.columns}
            labels = {id: cell and names[id].get(str(cell), cell) for id, cell in cells.items()}
            cells = {"questions": {id: questions[id].request() | {"label": label} for id, label in labels.items()}}
        return {**Sheet(data.state, []).cells(call.state), **cells, MODEL_KEY: self._teacher.name}
