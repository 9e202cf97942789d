"""The states that `suggest` and `label` choose from: those that nobody has labelled, or is about to."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from deciderflow.core.console import counting
from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import DataParams
from deciderflow.core.params.sources import data_files
from deciderflow.core.questions import Question
from deciderflow.core.text import state_key
from deciderflow.core.workspace import Workspace
from deciderflow.data.dataset import unlabelled_records
from deciderflow.data.records import Record
from deciderflow.feedback.sheets import Sheet
from deciderflow.feedback.store import current_dataset, read_audits
from deciderflow.feedback.traffic import drawn_for_audits


class Pool(NamedTuple):
    name: str
    questions: dict[str, Question]  # the fixed ones, as the next run will have them
    records: Iterator[Record]
    counts: Counter[str]  # under "fresh", the records so far


@contextmanager
def open_pool(
    workspace: Workspace, data: DataParams, named: Sequence[Path], others: Sequence[str] = ()
) -> Iterator[Pool]:
    """With no files `named`, from `data.unlabelled`, the `others` and the review store."""
    files = [str(file.absolute()) for file in named] or [*data_files(workspace.root, data.unlabelled), *others]
    if not (files or workspace.has_store):
        raise UserError("Name a file of states, or set `data.unlabelled` in params.yaml.")
    taken, counts = drawn_for_audits(workspace, read_audits(workspace)), Counter[str]()
    with current_dataset(workspace, data) as dataset, ExitStack() as stack:
        if workspace.has_store:
            taken |= _attended(workspace, data)
            files += [] if named else stack.enter_context(_stored(workspace, data))
        records = _fresh(unlabelled_records(workspace.root, files, data, dataset, counts), taken, counts)
        name = " + ".join(map(str, named)) or ("The review store" if workspace.has_store else "data.unlabelled")
        yield Pool(name, dataset.labels.fixed.questions, counting(records, "Read"), counts)


def _fresh(pool: Iterator[Record], taken: set[int], counts: Counter[str]) -> Iterator[Record]:
    for record in (record for record in pool if state_key(record.state) not in taken):
        counts["fresh"] += 1
        yield record


def _attended(workspace: Workspace, data: DataParams) -> set[int]:
    """The keys of the store's states that have a label or an open check."""
    from deciderflow.feedback.database import Store
    from deciderflow.feedback.stored_traffic import attended_decisions
    from deciderflow.feedback.teaching import state_for

    with closing(Store(workspace)) as store:
        return {state_key(state_for(row, data.state)) for row in attended_decisions(store)}


@contextmanager
def _stored(workspace: Workspace, data: DataParams) -> Iterator[list[str]]:
    """A file of the store's states, if it has any."""
    from deciderflow.feedback.database import Store
    from deciderflow.feedback.decisions import stream_decisions
    from deciderflow.feedback.teaching import state_for

    sheet = Sheet(data.state, [])
    with closing(Store(workspace)) as store, NamedTemporaryFile("w", suffix=".jsonl", dir=workspace.local) as copy:
        for row in stream_decisions(store):
            cells = sheet.cells(state_for(row, data.state))
            if data.group and isinstance(record := json.loads(row.record), dict):
                cells = {data.group: record.get(data.group), **cells}
            print(json.dumps(cells), file=copy)
        copy.flush()
        yield [copy.name] * bool(copy.tell())
